"""First-order LPT, redshift-space distortions and painting in one pass, and its adjoint in another.

Only the displacement is kept for the backward pass; no position is ever stored.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from torchborg.box import Box
from torchborg.kernels.backend import Array, Backend, backend_for, batches
from torchborg.kernels.canvas import add_canvas, blank_canvas, periodic_canvas
from torchborg.kernels.displacement import Displacement, SlabStream
from torchborg.kernels.frame import Profile, frame_constants
from torchborg.kernels.reach import squared_clearance

USUAL_REACH = 60.0  # Mpc/h that a thread's canvas extends past its slabs; it grows if that is too little
SAFETY = 1.01  # on the bound of a particle's move, for rounding and the error of the polynomials

Visits = list[tuple[slice, slice]]  # batches of slabs, each with the rows that may reach the region


class Plan:
    """What the fused kernels need for one box, dtype and device.

    Attributes:
        needed: For each particle, the |Ψ|² below which it cannot reach the region. The particles
            of a cell share a value along x and y. Zero without a region.
        work: The relative cost of each x slab.
    """

    def __init__(
        self,
        box: Box,
        supersampling: int,
        amplitude: np.ndarray,
        growth: Profile,
        rate: Profile,
        region: Tensor | None,
        like: Tensor,
    ) -> None:
        view = backend_for(like).view
        self.box, self.supersampling = box, supersampling
        self.transform = Displacement(box, supersampling, amplitude, like)
        self.constants = view(like.new_tensor(frame_constants(box, supersampling**-3.0, growth, rate)))
        self.axes = tuple(view(like.new_tensor(axis.ravel())) for axis in box.axes(supersampling))
        self.region = None if region is None else view(region.to(like.device))

        needed = torch.zeros(1, 1, box.shape[2])
        if region is not None:
            distances = np.linspace(*box.distance_range(), 256)
            stretch = SAFETY * np.max(growth(distances) * (1 + rate(distances)))
            needed = squared_clearance(box, region.cpu()) / stretch**2
        self.needed = view(needed.repeat_interleave(supersampling, 2).to(like))
        self.needed_by_row = view(needed.amin(2).to(like))

        near = needed < (USUAL_REACH / 6) ** 2
        work = 1 + near.any(2).float().mean(1) + 2 * near.float().mean((1, 2))
        self.work = work.expand(box.shape[0]).repeat_interleave(supersampling).numpy()

    def paint(
        self, backend: Backend, planes: Array, psi: Array, slabs: range, grid: Array
    ) -> tuple[Array, int, Visits]:
        """Find Ψ where some slabs may reach the region, and paint them.

        Returns:
            A canvas, the x plane at which it starts, and where `psi` was filled.
        """
        stream, margin = SlabStream(self.transform, backend), math.ceil(USUAL_REACH / self.box.cell[0])
        while True:
            first_plane = slabs.start // self.supersampling - margin
            width = min(len(slabs) // self.supersampling + 2 * margin + 2, len(grid))
            canvas, visits = blank_canvas(backend, width, grid), []
            for batch in batches(slabs, stream.size):
                rows = backend.rows_in_reach(stream.y_pass(planes[batch]), batch.start, self)
                if rows.stop > rows.start:
                    stream.z_pass(rows, out=psi[batch])
                    visits.append((batch, rows))
                    if not backend.paint_slabs(psi[batch], batch.start, rows, self, canvas, first_plane):
                        break
            else:
                return canvas, first_plane, visits
            margin *= 2

    def pull(self, backend: Backend, psi: Array, visits: Visits, canvas: Array, softening: float, out: Array) -> None:
        """Take the density's cotangent back to the planes of the visited slabs."""
        stream = SlabStream(self.transform, backend)
        buffer = backend.empty((stream.size, *psi.shape[1:]), psi)
        for batch, rows in visits:
            pull = buffer[: batch.stop - batch.start]
            backend.pull_slabs(psi[batch], batch.start, rows, self, canvas, softening, out=pull)
            stream.adjoint(pull, rows, out=out[batch])


class FusedLPT(torch.autograd.Function):
    """Linear field to final density contrast, which is zero outside the plan's region."""

    @staticmethod
    def forward(ctx: Any, delta: Tensor, plan: Plan, backend: Backend, softening: float) -> Tensor:
        field, (n_x, n_y, n_z) = backend.view(delta), plan.transform.lattice
        planes = plan.transform.planes(backend, field)
        psi = plan.transform.arena.empty((n_x, 3, n_y, n_z), field)
        density = backend.empty(plan.box.shape, field)
        density[...] = -1
        ctx.plan, ctx.backend, ctx.softening, ctx.visits = plan, backend, softening, []
        shares = backend.in_parallel(lambda slabs: plan.paint(backend, planes, psi, slabs, density), plan.work)
        for canvas, first_plane, visits in shares:
            add_canvas(density, canvas, first_plane)
            ctx.visits += visits
        if plan.region is not None:
            density *= plan.region
        ctx.save_for_backward(torch.as_tensor(psi))
        return torch.as_tensor(density)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None, None, None]:
        plan, backend, transform = ctx.plan, ctx.backend, ctx.plan.transform
        psi, grid = backend.view(ctx.saved_tensors[0]), backend.view(cotangent)
        canvas = periodic_canvas(backend, grid if plan.region is None else grid * plan.region)
        planes = transform.arena.empty(transform.plane_shape, transform.green)
        skipped = np.ones(len(planes), bool)
        for batch, _ in ctx.visits:
            skipped[batch] = False
        for slab in np.flatnonzero(skipped):
            planes[slab] = 0
        backend.in_parallel(
            lambda own: plan.pull(backend, psi, ctx.visits[own.start : own.stop], canvas, ctx.softening, out=planes),
            np.array([plan.work[batch].sum() for batch, _ in ctx.visits]),
        )
        return torch.as_tensor(transform.planes_adjoint(backend, planes)), None, None, None
