"""Particle-mesh steps, and their adjoint, which runs the steps backwards instead of storing them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd.function import once_differentiable

from torchborg.box import Box
from torchborg.kernels.backend import Array, Backend, backend_for
from torchborg.kernels.canvas import add_canvas, blank_canvas, ever_wider, interior, with_faces
from torchborg.kernels.displacement import Displacement
from torchborg.kernels.frame import frame_constants
from torchborg.kernels.lattice import Lattice
from torchborg.kernels.modes import from_modes, to_modes

SWAP = np.eye(2)[::-1]


class Mesh:
    """The force on a lattice's particles, in Mpc/h: the Ψ of their density.

    Its gradient is a fourth-order difference, which does not ring around a single particle. Painting and reading
    both use cloud-in-cell, so momentum is conserved.

    Args:
        per_voxel: Mesh cells along each side of a voxel.
        sharpen: Whether to undo the smoothing of painting and reading, which is 1 − (k · cell)² / 6 on large scales.
        start: The matrix that takes Ψ and Ψ₂ to the move and the velocity at the first kick.
        steps: For each, what `physics.kick_and_drift` takes and what `physics.step_back` takes: shape (steps, 2, 3).
    """

    def __init__(
        self, lattice: Lattice, per_voxel: int, sharpen: bool, start: NDArray, steps: NDArray, like: Tensor
    ) -> None:
        view, grid = backend_for(like).view, lattice.box
        # No particle starts on a face of a cell, where its gradient would jump.
        corner = grid.corner - grid.cell / (2 * max(per_voxel, lattice.supersampling))
        self.box = box = Box(tuple(n * per_voxel for n in grid.shape), grid.size, tuple(corner))
        self.lattice, self.start, self.steps = lattice, start, view(like.new_tensor(steps))
        self.constants = view(like.new_tensor(frame_constants(box, 1)))
        phases = [k * cell for k, cell in zip(box.wavevectors(), box.cell, strict=True)]
        x, y, z = (1 - sharpen * 2 / 3 * np.sin(phase / 2) ** 2 for phase in phases)
        differences = tuple((8 * np.sin(p) - np.sin(2 * p)) / (6 * h) for p, h in zip(phases, box.cell, strict=True))
        mass = (per_voxel / lattice.supersampling) ** 3
        self.transform = Displacement(box, box.shape, mass / (x * y * z), like, derivative=differences)

    def fields(self, backend: Backend, move: Array, on_velocity: Array = None) -> Array:
        """Canvases of the force's components; and, given ∂L/∂velocity, of ∂L/∂mass through a unit kick."""
        painted, transform = self._deposit(backend, move, on_velocity), self.transform
        fields = transform.arena.empty((3 + (on_velocity is not None), *(n + 1 for n in self.box.shape)), move)
        modes = backend.view(to_modes(torch.as_tensor(painted[0])))
        transform.fill(backend, modes, interior(fields[:3]).swapaxes(0, 1))
        if on_velocity is not None:
            on_modes = transform.fill_adjoint(backend, painted[1:].swapaxes(0, 1).__getitem__)
            interior(fields[3])[...] = backend.view(from_modes(torch.as_tensor(on_modes), self.box.shape))
        return with_faces(fields)

    def for_each(self, backend: Backend, task: Callable[[slice], None]) -> None:
        backend.in_parallel(lambda slabs: [*map(task, self.lattice.launches(slabs))], self.lattice.work)

    def _deposit(self, backend: Backend, move: Array, charges: Array) -> Array:
        """Grids of the number of particles, and of the sums of their charges."""
        lattice, channels = self.lattice, 1 if charges is None else 4

        def fits(slabs: slice, canvas: Array, first_plane: int) -> bool:
            own = None if charges is None else charges[slabs]
            return backend.deposit_slabs(move[slabs], slabs.start, self, canvas, first_plane, own)

        def paint(slabs: range) -> tuple[Array, int]:
            sizes = ever_wider(backend, self.box, slabs, lattice.shape[0])
            tries = ((blank_canvas(backend, (channels, *shape), move), first) for shape, first in sizes)
            return next(place for place in tries if all(fits(batch, *place) for batch in lattice.launches(slabs)))

        total = backend.zeros((channels, *self.box.shape), move)
        for canvas, first_plane in backend.in_parallel(paint, lattice.work):
            add_canvas(total, canvas, first_plane)
        return total


class Evolve(torch.autograd.Function):
    """Ψ and Ψ₂ to the particles' velocities dx/dD and their moves at the last kick, each of shape (x, 3, y, z)."""

    @staticmethod
    def forward(ctx: Any, psi: Tensor, second: Tensor, mesh: Mesh, backend: Backend) -> tuple[Tensor, Tensor]:
        move, velocity = _mixed(mesh.start, (psi, second), mesh)

        def advance(step: Array) -> None:
            force = mesh.fields(backend, move)
            mesh.for_each(backend, lambda x: backend.step_slabs((move[x], velocity[x]), x.start, mesh, force, step))

        for step in mesh.steps:
            advance(step)
        ctx.mesh, ctx.backend, results = mesh, backend, (torch.as_tensor(velocity), torch.as_tensor(move))
        ctx.save_for_backward(*results)
        return results

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        mesh, backend = ctx.mesh, ctx.backend
        # The cotangents are changed in place: the two results never leave the layer, so nothing else holds them.
        pulls = [cotangent.contiguous() for cotangent in reversed(cotangents)]
        state = [*_mixed(SWAP, ctx.saved_tensors, mesh), *map(backend.view, pulls)]

        def retreat(step: Array) -> None:
            fields = mesh.fields(backend, state[0], state[3])
            mesh.for_each(backend, lambda x: backend.step_slabs([a[x] for a in state], x.start, mesh, fields, step))

        for index in reversed(range(len(mesh.steps))):
            retreat(mesh.steps[index])
        del state[:2]
        return *map(torch.as_tensor, _mixed(mesh.start.T, pulls, mesh)), None, None


def _mixed(matrix: NDArray, fields: Sequence[Tensor], mesh: Mesh) -> list[Array]:
    """Two new arrays, each a combination of two fields."""
    results = [mesh.lattice.transform.arena.empty(tuple(fields[0].shape), mesh.constants) for _ in matrix]
    for result, (a, b) in zip(results, matrix.tolist(), strict=True):
        torch.mul(fields[0], a, out=torch.as_tensor(result)).add_(fields[1], alpha=b)
    return results
