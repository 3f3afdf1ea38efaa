"""The CUDA back end: tensors, cuFFT through PyTorch, and Triton kernels. It defines the names of `cpu`.

With TRITON_INTERPRET=1 it runs on CPU tensors, which is how it is tested without a GPU.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
import triton
from numpy.typing import NDArray
from torch import Tensor

from torchborg.kernels import cuda_loops, cuda_mesh

BATCH = 2**25  # particles in flight: enough to hide launches, and a few hundred MB of scratch
REACH = math.inf  # of the canvas, which spans the box
BLOCK = 256  # particles in a Triton program

Result = TypeVar("Result")
multiply = torch.multiply


def view(tensor: Tensor) -> Tensor:
    return tensor.detach().resolve_conj()


def empty(shape: tuple[int, ...], like: Tensor) -> Tensor:
    return like.new_empty(shape)


def zeros(shape: tuple[int, ...], like: Tensor) -> Tensor:
    return like.new_zeros(shape)


class Arena:
    """PyTorch's CUDA allocator already reuses memory."""

    empty = staticmethod(empty)


def in_parallel(task: Callable[[range], Result], work: NDArray) -> list[Result]:
    return [task(range(len(work)))]


def rfftn(field: Tensor) -> Tensor:
    return torch.fft.rfftn(field)


def irfftn(spectrum: Tensor, shape: tuple[int, ...]) -> Tensor:
    return torch.fft.irfftn(spectrum, s=shape, norm="forward")


def fft(lines: Tensor, axis: int, forward: bool, out: Tensor) -> None:
    out.copy_(torch.fft.fft(lines, dim=axis) if forward else torch.fft.ifft(lines, dim=axis, norm="forward"))


def rfft(lines: Tensor, out: Tensor) -> None:
    out.copy_(torch.fft.rfft(lines))


def irfft(lines: Tensor, out: Tensor) -> None:
    out.copy_(torch.fft.irfft(lines, n=out.shape[-1], norm="forward"))


def rows_in_reach(lines: Tensor, first_slab: int, lattice: Any) -> slice:
    """Every row: choosing would stall the host. The kernels skip single particles instead."""
    return slice(0, lines.shape[2])


def paint_slabs(
    psi: Tensor, corner: Any, lattice: Any, canvas: Tensor, first_plane: int, second: Tensor | None = None
) -> tuple[slice, ...]:
    """The one canvas spans the box, so no particle falls off it."""
    _launch_slabs((psi, second), (None,) * 3, corner[0], lattice, canvas, first_plane, 0.0, adjoint=False)
    return slice(0, psi.shape[2]), slice(0, psi.shape[3])


def pull_slabs(
    psi: Tensor, corner: Any, lattice: Any, canvas: Tensor, softening: float, out: Tensor,
    second: Tensor | None = None, second_out: Tensor | None = None,
) -> Tensor | int:  # fmt: skip
    on_warp = None if lattice.warp is None else psi.new_empty((triton.cdiv(_lanes(psi), BLOCK), 9, 3))
    _launch_slabs((psi, second), (out, second_out, on_warp), corner[0], lattice, canvas, 0, softening, adjoint=True)
    return 0 if on_warp is None else on_warp.sum(0, dtype=torch.float64)


def deposit_slabs(
    move: Tensor, first_slab: int, mesh: Any, canvas: Tensor, first_plane: int, charges: Tensor | None
) -> bool:
    _launch_mesh(cuda_mesh.deposit, move, first_slab, mesh, canvas, charges, first_plane)
    return True


def step_slabs(state: Sequence[Tensor], first_slab: int, mesh: Any, fields: Tensor, step: Tensor) -> None:
    _launch_mesh(cuda_mesh.step, state[0], first_slab, mesh, fields, state[1], *(state[2:] or (None, None)), step)


def paint_particles(positions: Tensor, constants: Tensor, canvas: Tensor) -> None:
    count = len(positions)
    _launch(cuda_loops.loose_particles, count, canvas, count, constants, positions, positions, adjoint=False)


def pull_particles(positions: Tensor, constants: Tensor, canvas: Tensor, out: Tensor) -> None:
    count = len(positions)
    _launch(cuda_loops.loose_particles, count, canvas, count, constants, positions, out, adjoint=True)


def _launch_slabs(
    fields: Any, outs: Any, first_slab: int, lattice: Any, canvas: Tensor, first_plane: int, softening: float,
    adjoint: bool,
) -> None:  # fmt: skip
    _launch(
        cuda_loops.lattice_particles,
        _lanes(fields[0]),
        canvas,
        *(len(fields[0]), lattice.constants, *fields, *outs, *lattice.axes, lattice.needed if lattice.skips else None),
        *(lattice.warp, first_slab, first_plane, softening),
        supersampling=lattice.supersampling,
        softened=softening > 0,
        adjoint=adjoint,
    )


def _launch_mesh(kernel: Any, move: Tensor, first_slab: int, mesh: Any, canvas: Tensor, *arguments: Any) -> None:
    places = (len(move), first_slab, *mesh.lattice.axes, mesh.constants, move)
    _launch(kernel, _lanes(move), canvas, *places, *arguments, n_rows=move.shape[2], row_size=move.shape[3])


def _lanes(field: Tensor) -> int:
    return math.prod(n + n % 2 for n in field[:, 0].shape)


def _launch(kernel: Any, lanes: int, canvas: Tensor, *arguments: Any, **options: Any) -> None:
    n_x, n_y, n_z = (n - 1 for n in canvas.shape[-3:])
    with torch.cuda.device_of(canvas):
        kernel[(triton.cdiv(lanes, BLOCK),)](canvas, *arguments, **options, n_x=n_x, n_y=n_y, n_z=n_z, block=BLOCK)
