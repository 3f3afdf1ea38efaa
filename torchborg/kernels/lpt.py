"""First-order LPT, redshift-space distortions and painting in one pass, and its adjoint in another.

No position is ever stored. The backward pass keeps only the displacement, and only in the windows
of the lattice that reached the region.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from torchborg.kernels.backend import Array, Backend, batches
from torchborg.kernels.displacement import SlabStream
from torchborg.kernels.lattice import Lattice


class Window(NamedTuple):
    """A block of the lattice, and where in a flat store its Ψ lies. Slabs count from the share's first."""

    slabs: slice
    rows: slice
    columns: slice
    offset: int

    def corner(self, first_slab: int) -> tuple[int, int, int]:
        return first_slab + int(self.slabs.start), int(self.rows.start), int(self.columns.start)

    @property
    def shape(self) -> tuple[int, ...]:
        slabs, rows, columns = (axis.stop - axis.start for axis in (self.slabs, self.rows, self.columns))
        return slabs, 3, rows, columns

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def of(self, store: Array) -> Array:
        return store[self.offset : self.offset + self.size].reshape(self.shape)


def paint(
    lattice: Lattice, backend: Backend, planes: Array, store: Array, slabs: range, keep: bool
) -> tuple[tuple[Array, int], list[Window]]:
    """Find Ψ where some slabs may reach the region, and paint them.

    Returns:
        A canvas with the x plane at which it starts, and the windows of Ψ that were kept in `store`.
    """
    stream, (_, n_y, n_z), first_slab = SlabStream(lattice.transform, backend), lattice.shape, lattice.slabs.start

    def painted_on(canvas: Array, first_plane: int) -> list[Window] | None:
        windows, offset = [], slabs.start * 3 * n_y * n_z
        for batch in batches(slabs, stream.size):
            rows = backend.rows_in_reach(stream.y_pass(planes[batch]), first_slab + batch.start, lattice)
            window = Window(batch, rows, slice(0, n_z), offset)
            if not window.size:
                continue
            stream.z_pass(rows, out=window.of(store))
            spans = backend.paint_slabs(window.of(store), window.corner(first_slab), lattice, canvas, first_plane)
            if spans is None:
                return None
            if keep and (window := _crop(store, window, *spans)).size:
                windows.append(window)
                offset += window.size
        return windows

    tries = ((place, painted_on(*place)) for place in lattice.canvases(backend, slabs))
    return next((place, windows) for place, windows in tries if windows is not None)


def pull(
    lattice: Lattice, backend: Backend, store: Array, windows: list[Window], canvas: Array, softening: float, out: Array
) -> Array:
    """Take the density's cotangent back to the planes of some windows' slabs; and return that of a warp."""
    stream, (_, n_y, n_z) = SlabStream(lattice.transform, backend), lattice.shape
    buffer, on_warp = backend.empty((stream.size * 3 * n_y * n_z,), store), 0
    for window in windows:
        on_psi = window._replace(columns=slice(0, n_z), offset=0).of(buffer)
        corner = window.corner(lattice.slabs.start)
        on_warp += backend.pull_slabs(window.of(store), corner, lattice, canvas, softening, on_psi)
        stream.adjoint(on_psi, window.rows, out=out[window.slabs])
    return on_warp


def _crop(store: Array, window: Window, rows: slice, columns: slice) -> Window:
    """Move the part of a window that is needed again to its front; `rows` count from the window's first."""
    first = window.rows.start
    cropped = window._replace(rows=slice(first + rows.start, first + rows.stop), columns=columns)
    if cropped != window:
        cropped.of(store)[...] = window.of(store)[:, :, rows, columns]
    return cropped


class FusedLPT(torch.autograd.Function):
    """The modes of the linear field to the final density contrast, which is zero outside the lattice's region."""

    @staticmethod
    def forward(
        ctx: Any, modes: Tensor, warp: Tensor | None, lattice: Lattice, backend: Backend, soft: float
    ) -> Tensor:
        lattice = lattice if warp is None else lattice.warped(backend.view(warp.to(modes.real)))
        transform = lattice.transform
        planes, keep = transform.planes(backend, backend.view(modes)), any(ctx.needs_input_grad)
        # The pages of the store that are never written cost no memory.
        store = transform.arena.empty((math.prod(transform.field_shape),), lattice.constants)
        shares = backend.in_parallel(lambda slabs: paint(lattice, backend, planes, store, slabs, keep), lattice.work)
        ctx.lattice, ctx.backend, ctx.softening = lattice, backend, soft
        ctx.windows = [window for _, windows in shares for window in windows]
        ctx.save_for_backward(torch.as_tensor(store))
        return lattice.density(backend, (place for place, _ in shares))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        lattice, backend, transform, windows = ctx.lattice, ctx.backend, ctx.lattice.transform, ctx.windows
        store, canvas = backend.view(ctx.saved_tensors[0]), lattice.density_adjoint(backend, cotangent)
        planes = transform.arena.empty(transform.plane_shape, transform.green)
        skipped = np.ones(len(planes), bool)
        for window in windows:
            skipped[window.slabs] = False
        for slab in np.flatnonzero(skipped):
            planes[slab] = 0
        shares = backend.in_parallel(
            lambda own: pull(lattice, backend, store, windows[own.start : own.stop], canvas, ctx.softening, planes),
            np.array([lattice.work[window.slabs].sum() for window in windows]),
        )
        on_warp = None
        if lattice.warp is not None:  # its last rows are the slopes of others, and serve only this pass
            on_warp = torch.nn.functional.pad(torch.as_tensor(sum(shares)), (0, 0, 0, len(lattice.warp) - 9))
        return torch.as_tensor(transform.planes_adjoint(backend, planes)), on_warp, None, None, None
