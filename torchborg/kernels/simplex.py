"""Simplex-in-cell: fields from the phase-space sheet that a lattice of particles traces (Abel et al. 2012)."""

from collections.abc import Iterable
from typing import NamedTuple

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchborg.box import Box
from torchborg.errors import require

# Corner c of a cube is at (c >> 2, c >> 1, c) & 1. Its six tetrahedra share the diagonal from 0 to 7, and each has two
# neighbours in this ring.
RING = (1, 3, 2, 6, 4, 5, 1)
NUDGE = (1.0e-6, 1.37e-6, 1.81e-6)  # voxels: a point on a face would count in both of its tetrahedra


class Sheet(NamedTuple):
    """At each voxel's centre: the density contrast, the mass-weighted velocity (..., 3), and the number of streams."""

    density: Tensor
    velocity: Tensor
    streams: Tensor


def simplex_in_cell(box: Box, positions: Tensor, velocities: Tensor) -> Sheet:
    """Each Lagrangian cube is six tetrahedra of uniform density, across which the velocity is linear.

    The particles (n, 3) are those of `Gravity.particles`: in the C order of a lattice that starts at the box's corner
    and is a whole number of times finer than its grid. They may be wrapped, and neighbours must stay within half the
    box of each other. The fields are samples at points, so a density for sums over voxels is better taken from `CIC`.
    """
    per_side = round((len(positions) / box.n_voxels) ** (1 / 3))
    require(
        positions.shape == velocities.shape == (box.n_voxels * per_side**3, 3) and positions.isfinite().all(),
        f"The particles must be finite and form a lattice of a whole multiple of {box.shape}.",
    )
    shape = (*(n * per_side for n in box.shape), 3)
    return sheet_of_slabs(box, [(positions.reshape(shape), velocities.reshape(shape))])


def sheet_of_slabs(box: Box, slabs: Iterable[tuple[Tensor, Tensor]]) -> Sheet:
    """The same for a lattice that comes as in `Gravity.particle_slabs`, which takes far less memory."""
    mass, momentum, streams = np.zeros(box.shape), np.zeros((*box.shape, 3)), np.zeros(box.shape, np.int32)
    corner, first, last = np.add(box.corner, NUDGE * box.cell), None, None

    def deposit(near: tuple[NDArray, NDArray], far: tuple[NDArray, NDArray]) -> None:
        spacing = box.shape[1] / len(near[0])
        _deposit((near[0], far[0]), (near[1], far[1]), corner, box.cell, spacing, mass, momentum, streams)

    for positions, velocities in slabs:
        for plane in zip(*(np.ascontiguousarray(x.numpy(force=True)) for x in (positions, velocities)), strict=True):
            if last:
                deposit(last, plane)
            first, last = first or plane, plane
    assert first
    assert last
    deposit(last, first)
    momentum /= mass[..., None]
    return Sheet(positions.new_tensor(mass - 1), positions.new_tensor(momentum), torch.from_numpy(streams))


@numba.njit(inline="always")
def _triple(a: tuple, b: tuple, c: tuple) -> float:
    """a · (b × c)."""
    return a[0] * (b[1] * c[2] - b[2] * c[1]) + a[1] * (b[2] * c[0] - b[0] * c[2]) + a[2] * (b[0] * c[1] - b[1] * c[0])


@numba.njit(inline="always")
def _row(array: NDArray, index: int) -> tuple:
    return array[index, 0], array[index, 1], array[index, 2]


@numba.njit(cache=True, error_model="numpy")
def _deposit(
    positions: tuple[NDArray, NDArray],
    velocities: tuple[NDArray, NDArray],
    corner: NDArray,
    cell: NDArray,
    spacing: float,
    mass: NDArray,
    momentum: NDArray,
    streams: NDArray,
) -> None:
    """The cubes between two planes of particles. Lengths are in voxels; `spacing` is that of the lattice."""
    (near, far), (n_y, n_z) = positions, positions[0].shape[:2]
    period, inverse_cell = np.array(mass.shape, np.float64), 1 / cell
    edges, speeds, origin = np.empty((8, 3)), np.empty((8, 3)), np.empty(3)
    low, high = np.empty(3, np.int64), np.empty(3, np.int64)
    for j, k in np.ndindex(n_y, n_z):
        j_next, k_next, empty = j + 1 if j + 1 < n_y else 0, k + 1 if k + 1 < n_z else 0, False
        for a in range(3):
            start, least, most = np.float64(near[j, k, a]), 0.0, 0.0
            for c in range(8):
                row, column = j_next if c & 2 else j, k_next if c & 1 else k
                gap = ((far[row, column, a] if c & 4 else near[row, column, a]) - start) * inverse_cell[a]
                edges[c, a] = gap = gap if abs(gap) < period[a] / 2 else gap - np.copysign(period[a], gap)
                least, most = min(least, gap), max(most, gap)
            origin[a] = (start - corner[a]) * inverse_cell[a]
            low[a], high[a] = np.ceil(origin[a] + least), np.floor(origin[a] + most) + 1
            if low[a] == high[a]:  # most cubes hold no voxel's centre
                empty = True
                break
        if empty:
            continue
        for c in range(4):
            for a in range(3):
                row, column = j_next if c & 2 else j, k_next if c & 1 else k
                speeds[c, a], speeds[c + 4, a] = velocities[0][row, column, a], velocities[1][row, column, a]
        diagonal = _row(edges, 7)
        for x in range(low[0], high[0]):
            for y in range(low[1], high[1]):
                for z in range(low[2], high[2]):
                    point = (x - origin[0], y - origin[1], z - origin[2])
                    side = _triple(point, _row(edges, RING[0]), diagonal)
                    for t in range(6):
                        # Barycentric weights, times the determinant. Neighbours in the ring share a face.
                        first, second = _row(edges, RING[t]), _row(edges, RING[t + 1])
                        w_second, side = -side, _triple(point, second, diagonal)
                        if side * w_second <= 0:
                            continue
                        inverse = 1 / _triple(first, second, diagonal)
                        w = (side * inverse, w_second * inverse, _triple(first, second, point) * inverse)
                        rest = 1 - w[0] - w[1] - w[2]
                        if w[0] > 0 and w[2] > 0 and rest > 0:
                            voxel = (x % mass.shape[0], y % mass.shape[1], z % mass.shape[2])
                            density = abs(inverse) * spacing**3
                            mass[voxel] += density
                            streams[voxel] += 1
                            for a in range(3):
                                speed = rest * speeds[0, a] + w[2] * speeds[7, a]
                                speed += w[0] * speeds[RING[t], a] + w[1] * speeds[RING[t + 1], a]
                                momentum[voxel][a] += density * speed
