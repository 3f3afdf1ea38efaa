"""Grids with one extra layer of voxels on each upper face, so that no kernel wraps an index.

Each function acts on the last three axes, so a canvas may have several channels before them.
"""

import math
from collections.abc import Iterator

from torchborg.box import Box
from torchborg.kernels.backend import Array, Backend


def blank_canvas(backend: Backend, shape: tuple[int, ...], like: Array) -> Array:
    """Room to paint on a grid, or on some of its x planes."""
    return backend.zeros((*shape[:-3], *(n + 1 for n in shape[-3:])), like)


def ever_wider(backend: Backend, box: Box, slabs: range, n_slabs: int) -> Iterator[tuple[tuple[int, ...], int]]:
    """For some of a lattice's slabs, the shape and first x plane of a grid to paint on; then wider ones to try."""
    margin, n_x = math.ceil(min(backend.REACH, box.size[0]) / box.cell[0]), box.shape[0]
    while True:
        width = len(slabs) * n_x // n_slabs + 2 * margin + 2
        yield (min(width, n_x), *box.shape[1:]), slabs.start * n_x // n_slabs - margin
        margin *= 2


def add_canvas(grid: Array, canvas: Array, first_plane: int = 0) -> None:
    """Add a canvas that starts at an x plane to the periodic grid."""
    canvas[..., 0, :] += canvas[..., -1, :]
    canvas[..., 0] += canvas[..., -1]
    grid, remaining = grid.swapaxes(0, -3), canvas[..., :-1, :-1].swapaxes(0, -3)
    start = first_plane % len(grid)
    while len(remaining):
        count = min(len(remaining), len(grid) - start)
        grid[start : start + count] += remaining[:count]
        remaining, start = remaining[count:], 0


def periodic_canvas(backend: Backend, grid: Array, factor: Array = 1) -> Array:
    """The grid times a factor, with extra layers that repeat the opposite faces: the adjoint of `add_canvas`."""
    canvas = backend.empty(tuple(n + 1 for n in grid.shape), grid)
    backend.multiply(grid, factor, out=interior(canvas))
    return with_faces(canvas)


def interior(canvas: Array) -> Array:
    return canvas[..., :-1, :-1, :-1]


def with_faces(canvas: Array) -> Array:
    """Fill the extra layers from the opposite faces."""
    canvas[..., -1, :, :] = canvas[..., 0, :, :]
    canvas[..., -1, :] = canvas[..., 0, :]
    canvas[..., -1] = canvas[..., 0]
    return canvas
