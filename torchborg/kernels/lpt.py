"""First-order LPT, redshift-space distortions and painting in one pass, and its adjoint in another.

No position is ever stored: the backward pass streams the displacement again.
"""

import math
from collections.abc import Iterator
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


class Plan:
    """What the fused kernels need for one box, dtype and device.

    Attributes:
        needed: For each particle, the |Ψ|² below which it cannot reach the region. The particles
            of a cell share a value along x and y. Zero without a region.
        work: The relative cost of each x slab.
    """

    def __init__(
        self, box: Box, supersampling: int, growth: Profile, rate: Profile, region: Tensor | None, like: Tensor
    ) -> None:
        view = backend_for(like).view
        self.box, self.supersampling = box, supersampling
        self.transform = Displacement(box, supersampling, like)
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
        work = 0.2 + near.any(2).float().mean(1) + 2 * near.float().mean((1, 2))
        self.work = work.expand(box.shape[0]).repeat_interleave(supersampling).numpy()

    def stream(self, backend: Backend, stream: SlabStream, slabs: range) -> Iterator[tuple[slice, slice, Array]]:
        """Batches of slabs, the rows of each that may reach the region, and Ψ on those rows."""
        for batch in batches(slabs, stream.size):
            rows = backend.rows_in_reach(stream.y_pass(batch), batch.start, self)
            if rows.stop > rows.start:
                yield batch, rows, stream.z_pass(batch, rows)

    def paint(self, backend: Backend, planes: Array, slabs: range, grid: Array) -> tuple[Array, int]:
        """A canvas with the particles of some slabs, and the x plane at which it starts."""
        stream = SlabStream(self.transform, backend, planes)
        margin = math.ceil(USUAL_REACH / self.box.cell[0])
        while True:
            first_plane = slabs.start // self.supersampling - margin
            width = min(len(slabs) // self.supersampling + 2 * margin + 2, len(grid))
            canvas = blank_canvas(backend, width, grid)
            if all(
                backend.paint_slabs(psi, batch.start, rows, self, canvas, first_plane)
                for batch, rows, psi in self.stream(backend, stream, slabs)
            ):
                return canvas, first_plane
            margin *= 2


class FusedLPT(torch.autograd.Function):
    """Linear field to final density contrast, which is zero outside the plan's region."""

    @staticmethod
    def forward(ctx: Any, delta: Tensor, plan: Plan, backend: Backend) -> Tensor:
        field = backend.view(delta)
        planes = plan.transform.planes(backend, field)
        density = backend.empty(plan.box.shape, field)
        density[...] = -1
        for painted in backend.in_parallel(lambda slabs: plan.paint(backend, planes, slabs, density), plan.work):
            add_canvas(density, *painted)
        if plan.region is not None:
            density *= plan.region
        ctx.plan, ctx.backend = plan, backend
        ctx.save_for_backward(torch.as_tensor(planes))
        return torch.as_tensor(density)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None, None]:
        plan, backend = ctx.plan, ctx.backend
        planes, grid = backend.view(ctx.saved_tensors[0]), backend.view(cotangent)
        canvas = periodic_canvas(backend, grid if plan.region is None else grid * plan.region)
        plane_cotangent = backend.zeros(planes.shape, planes)

        def pull(slabs: range) -> None:
            stream = SlabStream(plan.transform, backend, planes)
            for batch, rows, psi in plan.stream(backend, stream, slabs):
                backend.pull_slabs(psi, batch.start, rows, plan, canvas)
                stream.adjoint(psi, rows, out=plane_cotangent[batch])

        backend.in_parallel(pull, plan.work)
        return torch.as_tensor(plan.transform.planes_adjoint(backend, plane_cotangent)), None, None
