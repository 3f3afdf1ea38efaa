"""The CPU back end: NumPy arrays, ducc0's FFTs, Numba loops, and as many threads as PyTorch uses."""

import os
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache, partial
from typing import Any, TypeVar

import ducc0
import numpy as np
import torch
from numpy.typing import NDArray

from torchborg.kernels import cpu_loops, cpu_mesh
from torchborg.kernels.backend import balanced

BATCH = 2**17  # particles in flight per thread: they stay in cache, and Python's share stays small
REACH = 60.0  # Mpc/h that a thread's canvas extends past its slabs; it grows if that is too little
SPARES = 6  # arrays of one shape that an arena keeps: as many as a particle-mesh gradient uses

Result = TypeVar("Result")
multiply = np.multiply


def view(tensor: torch.Tensor) -> NDArray:
    return tensor.numpy(force=True)


def empty(shape: tuple[int, ...], like: NDArray) -> NDArray:
    return np.empty(shape, like.dtype)


def zeros(shape: tuple[int, ...], like: NDArray) -> NDArray:
    return np.zeros(shape, like.dtype)


class Arena:
    """Large scratch arrays, taken back when nothing uses them: fresh pages cost more than the arithmetic."""

    def __init__(self) -> None:
        self.spare: defaultdict[tuple, deque[NDArray]] = defaultdict(partial(deque, maxlen=SPARES))

    def empty(self, shape: tuple[int, ...], like: NDArray) -> NDArray:
        """The caller keeps the result, or a tensor made from it, for as long as it uses any slice of it."""
        spare = self.spare[shape, like.dtype]
        try:
            array = spare.pop()
        except IndexError:
            array = empty(shape, like)
        lease = array.view()
        weakref.finalize(lease, spare.append, array)
        return lease

    def __reduce__(self) -> tuple:
        return Arena, ()  # a copied or pickled layer starts with no scratch


def in_parallel(task: Callable[[range], Result], work: NDArray) -> list[Result]:
    """Run the task on one range of indices a thread, with about equal work in each."""
    threads = torch.get_num_threads()
    shares = [share for share in balanced(work, threads) if share]
    futures = [_workers(threads, os.getpid()).submit(task, share) for share in shares[1:]]
    try:
        return [*map(task, shares[:1]), *(future.result() for future in futures)]
    finally:
        wait(futures)  # after Ctrl-C too, so that no thread writes to scratch that has been taken back


@cache
def _workers(threads: int, process: int) -> ThreadPoolExecutor:
    """A pool for each process, because a forked child inherits no threads."""
    return ThreadPoolExecutor(threads - 1)


# No transform is normalised.


def rfftn(field: NDArray) -> NDArray:
    return ducc0.fft.r2c(field, nthreads=torch.get_num_threads())


def irfftn(spectrum: NDArray, shape: tuple[int, ...]) -> NDArray:
    """Overwrites the spectrum."""
    threads = torch.get_num_threads()
    return ducc0.fft.c2r(spectrum, lastsize=shape[-1], forward=False, nthreads=threads, allow_overwriting_input=True)


def fft(lines: NDArray, axis: int, forward: bool, out: NDArray) -> None:
    ducc0.fft.c2c(lines, axes=(axis,), forward=forward, out=out)


def rfft(lines: NDArray, out: NDArray) -> None:
    ducc0.fft.r2c(lines, axes=(-1,), out=out)


def irfft(lines: NDArray, out: NDArray) -> None:
    ducc0.fft.c2r(lines, axes=(-1,), lastsize=out.shape[-1], forward=False, out=out)


def rows_in_reach(lines: NDArray, first_slab: int, lattice: Any) -> slice:
    """The rows of some slabs outside which no particle can reach the region."""
    if not lattice.skips:
        return slice(0, lines.shape[2])
    return slice(*cpu_loops.rows_in_reach(lines, first_slab, lattice.supersampling, lattice.needed_by_row))


def paint_slabs(
    psi: NDArray, corner: Any, lattice: Any, canvas: NDArray, first_plane: int, second: NDArray | None = None
) -> tuple[slice, ...] | None:
    """Paint a window of the lattice that starts at a corner, and that Ψ and perhaps a second field move.

    Returns:
        The rows and columns of the window that may have reached the region; None if a particle fell off the canvas.
    """
    fitted, *spans = cpu_loops.paint_slabs(psi, second, corner, *_constants(lattice), canvas, first_plane)
    return tuple(slice(start, max(start, stop)) for start, stop in spans) if fitted else None


def pull_slabs(
    psi: NDArray, corner: Any, lattice: Any, canvas: NDArray, softening: float, out: NDArray,
    second: NDArray | None = None, second_out: NDArray | None = None,
) -> NDArray:  # fmt: skip
    """Write ∂L/∂Ψ into the whole rows of `out`, given the cotangent of the density; likewise for a second field.

    Returns:
        In float64, the cotangent of the first nine rows of the lattice's warp, if it has one.
    """
    return cpu_loops.pull_slabs(psi, second, corner, *_constants(lattice), canvas, softening, out, second_out)


def _constants(lattice: Any) -> tuple:
    return lattice.axes, lattice.supersampling, lattice.needed, lattice.constants, lattice.warp


def deposit_slabs(
    move: NDArray, first_slab: int, mesh: Any, canvas: NDArray, first_plane: int, charges: NDArray | None
) -> bool:
    """Paint the particles into the first channel, and their three charges into the rest; False if one fell off."""
    return cpu_mesh.deposit_slabs(move, charges, first_slab, mesh.lattice.axes, mesh.constants, canvas, first_plane)


def step_slabs(state: Sequence[NDArray], first_slab: int, mesh: Any, fields: NDArray, step: NDArray) -> None:
    """Take the move and the velocity through a step, in place; or, with their two cotangents, back through it."""
    pulls = tuple(state[2:]) or None
    cpu_mesh.step_slabs(*state[:2], pulls, first_slab, mesh.lattice.axes, mesh.constants, fields, step)


def paint_particles(positions: NDArray, constants: NDArray, canvas: NDArray) -> None:
    cpu_loops.paint_particles(positions, constants, canvas)


def pull_particles(positions: NDArray, constants: NDArray, canvas: NDArray, out: NDArray) -> None:
    edges = np.linspace(0, len(positions), 257).astype(int)

    def pull(parts: range) -> None:
        own = slice(edges[parts.start], edges[parts.stop])
        cpu_loops.pull_particles(positions[own], constants, canvas, out[own])

    in_parallel(pull, np.diff(edges))
