"""A lattice of particles, and the painting in redshift space of one that two stored fields have moved."""

import copy
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from torchborg.box import Box
from torchborg.kernels.backend import Array, Backend, backend_for, balanced, batches
from torchborg.kernels.canvas import add_canvas, blank_canvas, ever_wider, periodic_canvas
from torchborg.kernels.displacement import Displacement
from torchborg.kernels.frame import Factors, frame_constants
from torchborg.kernels.reach import squared_clearance

USUAL_MOVE = 10.0  # Mpc/h
SAFETY = 1.01  # on the bound of a particle's move, for rounding and the error of the polynomials
LAUNCH = 2**27  # particles in one call of a kernel, whose indices have 32 bits


class Lattice:
    """What the particle kernels need for one box, dtype and device.

    Args:
        amplitude: What the input's modes are multiplied by to become those of the linear field.
        share: Which of how many ranks this is; it moves only its own x slabs.

    Attributes:
        needed: For each particle, the |Ψ|² below which it cannot reach the region. The particles
            of a cell share a value along x and y. It is zero unless the lattice `skips`, which takes a region, and
            Ψ as the only field.
        slabs: Those of this share; `work` has the relative cost of painting each.
        transform: From the modes to Ψ.
        warp: The table of an Alcock–Paczyński map, for first order without a region; see `warped`.
    """

    warp: Array = None

    def __init__(
        self,
        box: Box,
        supersampling: int,
        amplitude: np.ndarray,
        factors: Factors,
        region: Tensor | None,
        share: tuple[int, int],
        like: Tensor,
    ) -> None:
        view = backend_for(like).view
        self.box, self.supersampling, self.shape = box, supersampling, tuple(n * supersampling for n in box.shape)
        self.constants = view(like.new_tensor(frame_constants(box, supersampling**-3.0, factors)))
        self.axes = tuple(view(like.new_tensor(axis.ravel())) for axis in box.axes(supersampling))
        self.region = None if region is None else view(region.to(like.device))

        needed, sampled = torch.zeros(1, 1, box.shape[2]), factors(np.linspace(*box.distance_range(), 256))
        self.skips = region is not None and len(sampled) == 1
        if region is not None and self.skips:
            stretch = SAFETY * sampled[0].sum(0).max()
            needed = squared_clearance(box, region.cpu()) / stretch**2
        self.needed = view(needed.repeat_interleave(supersampling, 2).to(like))
        self.needed_by_row = view(needed.amin(2).to(like))

        near = needed < USUAL_MOVE**2
        work = 1 + near.any(2).float().mean(1) + 2 * near.float().mean((1, 2))
        each = work.expand(box.shape[0]).repeat_interleave(supersampling).numpy()
        self.slabs = balanced(each, share[1])[share[0]]
        self.work = each[self.slabs]
        self.transform = Displacement(box, self.shape, amplitude, like, self.slabs)

    def warped(self, table: Array) -> "Lattice":
        lattice = copy.copy(self)
        lattice.warp = table
        return lattice

    def launches(self, slabs: range) -> list[slice]:
        return batches(slabs, max(1, LAUNCH // (self.shape[1] * self.shape[2])))

    def canvases(self, backend: Backend, slabs: range) -> Iterable[tuple[Array, int]]:
        """Ever wider canvases for some of this share's slabs, each with the x plane at which it starts."""
        for shape, first_plane in ever_wider(backend, self.box, self.slabs[slabs.start : slabs.stop], self.shape[0]):
            yield blank_canvas(backend, shape, self.constants), first_plane

    def density(self, backend: Backend, painted: Iterable[tuple[Array, int]]) -> Tensor:
        """This share of the contrast, which is zero outside the region."""
        density = backend.empty(self.box.shape, self.constants)
        density[...] = 0 if self.slabs.start else -1
        for canvas, first_plane in painted:
            add_canvas(density, canvas, first_plane)
        if self.region is not None:
            density *= self.region
        return torch.as_tensor(density)

    def density_adjoint(self, backend: Backend, cotangent: Tensor) -> Array:
        return periodic_canvas(backend, backend.view(cotangent), 1 if self.region is None else self.region)


class PaintLattice(torch.autograd.Function):
    """Two fields (slabs, 3, y, z), whose factors the lattice knows, to the final density contrast."""

    @staticmethod
    def forward(ctx: Any, first: Tensor, second: Tensor, lattice: Lattice, backend: Backend, soft: float) -> Tensor:
        fields = backend.view(first), backend.view(second)

        def fits(slabs: slice, canvas: Array, first_plane: int) -> bool:
            corner, (psi, other) = (lattice.slabs[slabs.start], 0, 0), (field[slabs] for field in fields)
            return backend.paint_slabs(psi, corner, lattice, canvas, first_plane, other) is not None

        def paint(slabs: range) -> tuple[Array, int]:
            tries = lattice.canvases(backend, slabs)
            return next(place for place in tries if all(fits(batch, *place) for batch in lattice.launches(slabs)))

        ctx.lattice, ctx.backend, ctx.softening = lattice, backend, soft
        ctx.save_for_backward(first, second)
        return lattice.density(backend, backend.in_parallel(paint, lattice.work))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        lattice, backend = ctx.lattice, ctx.backend
        (first, second), canvas = map(backend.view, ctx.saved_tensors), lattice.density_adjoint(backend, cotangent)
        pulls = [lattice.transform.arena.empty(first.shape, first) for _ in range(2)]

        def pull(slabs: range) -> None:
            for own in lattice.launches(slabs):
                corner, out = (lattice.slabs[own.start], 0, 0), pulls[0][own]
                backend.pull_slabs(first[own], corner, lattice, canvas, ctx.softening, out, second[own], pulls[1][own])

        backend.in_parallel(pull, lattice.work)
        return *map(torch.as_tensor, pulls), None, None, None
