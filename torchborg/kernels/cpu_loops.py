"""Numba loops around the physics.

Along a row of particles, the arithmetic is one loop, which vectorises, and the scatter or gather
is another. Indices are unsigned so that Numba does not test them for negative values.
"""

import zlib
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from torchborg.kernels import physics as source

# Of fast maths, only what leaves NaN and infinity alone.
OPTIONS: dict[str, Any] = {"fastmath": {"contract", "nsz"}, "error_model": "numpy"}
inline = numba.njit(forceinline=True, **OPTIONS)
in_any_order = numba.njit(forceinline=True, fastmath={"reassoc", "contract", "nsz"}, error_model="numpy")
physics: Any = ModuleType("physics")
vars(physics).update(source.compiled(inline, abs=np.abs, floor=np.floor, sqrt=np.sqrt))
CHECKSUM = zlib.crc32(Path(source.__file__).read_bytes() + Path(__file__).read_bytes())
CHUNK = 512  # loose particles located at a time


def kernel(function: Any) -> Any:
    """Compile on first use and keep on disk. Numba's cache watches only the kernel's own file, hence the checksum."""
    function.__qualname__ += f"_{CHECKSUM:x}"
    return numba.njit(function, cache=True, nogil=True, **OPTIONS)


@inline
def column(array: NDArray, i: Any) -> Any:
    return array[0, i], array[1, i], array[2, i]


@inline
def set_column(array: NDArray, i: Any, vector: Any) -> None:
    array[0, i], array[1, i], array[2, i] = vector


@inline
def entry(slab: NDArray, row: Any, i: Any) -> Any:
    return slab[0, row, i], slab[1, row, i], slab[2, row, i]


@inline
def set_entry(slab: NDArray, row: Any, i: Any, vector: Any) -> None:
    slab[0, row, i], slab[1, row, i], slab[2, row, i] = vector


@inline
def bounded(voxel: Any, count: Any) -> Any:
    """The voxel as an integer; 0 for NaN and for positions too large to wrap."""
    return np.int32(voxel if (voxel >= 0) & (voxel < count) else count - count)


@inline
def flat_index(voxel: Any, grid: Any) -> Any:
    shape = grid[2]
    row = bounded(voxel[0], shape[0]) * (np.int32(shape[1]) + 1) + bounded(voxel[1], shape[1])
    return np.uint32(np.int32(row) * (np.int32(shape[2]) + 1) + bounded(voxel[2], shape[2]))


@inline
def corner_offsets(canvas: NDArray) -> Any:
    """From a voxel of the flattened canvas to the eight of its cloud, in C order."""
    x, y, z = uint64(canvas.shape[1] * canvas.shape[2]), uint64(canvas.shape[2]), uint64(1)
    return uint64(0), z, y, y + z, x, x + z, x + y, x + y + z


@inline
def scatter(cells: NDArray, offsets: Any, index: NDArray, t: NDArray, masses: NDArray, start: Any, stop: Any) -> None:
    for i in range(start, stop):
        weights, base = physics.cloud_weights(masses[i], column(t, i)), index[i]
        for corner in range(8):
            cells[base + offsets[corner]] += weights[corner]


@inline
def falls_off(cells: NDArray, offsets: Any, index: NDArray, start: Any, stop: Any) -> bool:
    furthest = np.uint32(0)
    for i in range(start, stop):
        furthest = max(furthest, index[i])
    return furthest + offsets[7] >= len(cells)


@inline
def values_at(cells: NDArray, o: Any, at: Any) -> Any:
    low = (cells[at + o[0]], cells[at + o[1]], cells[at + o[2]], cells[at + o[3]])
    high = (cells[at + o[4]], cells[at + o[5]], cells[at + o[6]], cells[at + o[7]])
    return low + high


@inline
def slope_at(cells: NDArray, offsets: Any, at: Any, t: Any) -> Any:
    return physics.cloud_slope(values_at(cells, offsets, at), t)


@inline
def gather(cells: NDArray, offsets: Any, index: NDArray, t: NDArray, slopes: NDArray, start: Any, stop: Any) -> None:
    """The slope of the canvas at each particle."""
    for i in range(start, stop):
        set_column(slopes, i, slope_at(cells, offsets, index[i], column(t, i)))


@inline
def gather_with_values(cells: NDArray, offsets: Any, index: NDArray, t: NDArray, slopes: NDArray, out: NDArray) -> None:
    for i in range(uint64(len(out))):
        values, within = values_at(cells, offsets, index[i]), column(t, i)
        out[i] = physics.cloud_value(values, within)
        set_column(slopes, i, physics.cloud_slope(values, within))


@inline
def soften(
    cells: NDArray, offsets: Any, index: NDArray, t: NDArray, slopes: NDArray, axis: int, inverse_width: Any,
    grid: Any, near: NDArray, start: Any, stop: Any,
) -> None:  # fmt: skip
    """Blend the slopes along an axis with the next cell's, for the few particles that are close to it."""
    count, stride, side = uint64(0), np.uint32(offsets[4 >> axis]), np.uint32(grid[2][axis])
    for i in range(start, stop):
        near[count] = i
        count += uint64(physics.neighbour_share(t[axis, i], inverse_width, grid) > 0)
    for n in range(count):
        i = near[n]
        step = 1 if t[axis, i] > 0.5 else -1
        if 0 <= np.int64(np.uint32(index[i] // stride) % np.uint32(side + 1)) + step < side:
            other = slope_at(cells, offsets, uint64(index[i] + step * stride), column(t, i))[axis]
            share = physics.neighbour_share(t[axis, i], inverse_width, grid)
            slopes[axis, i] = physics.lerp(slopes[axis, i], other, share)


@numba.njit(fastmath={"reassoc", "contract", "nsz"}, error_model="numpy")
def row_bound(lines: NDArray, slab: int, row: int) -> Any:
    """An upper bound on |Ψ|² along a row, from its spectrum: |Σ c e^{ikz}| ≤ Σ |c|."""
    squared = 0.0
    for axis in range(3):
        line, total = lines[slab, axis, row], np.float32(0)
        for k in range(len(line)):
            total += np.float32(np.sqrt(line[k].real * line[k].real + line[k].imag * line[k].imag))
        squared += (2 * total - abs(line[0])) ** 2
    return squared


@kernel
def rows_in_reach(lines: NDArray, first_slab: int, supersampling: int, needed: NDArray) -> tuple[int, int]:
    n_rows = lines.shape[2]
    start, stop = n_rows, 0
    for slab in range(len(lines)):
        needs = needed[(first_slab + slab) // supersampling]
        row = 0
        while row < start and row_bound(lines, slab, row) < needs[row // supersampling]:
            row += 1
        start, row = row, n_rows - 1
        while row >= max(start, stop) and row_bound(lines, slab, row) < needs[row // supersampling]:
            row -= 1
        if row >= start:
            stop = max(stop, row + 1)
    return start, max(start, stop)


@inline
def span_in_reach(psi: NDArray, row: Any, corner: Any, slab: int, needed: NDArray, supersampling: int) -> Any:
    """The stretch of a row outside which no particle can reach the region."""
    count = psi.shape[2]
    if len(needed) == 1:
        return uint64(0), uint64(count)
    needs = needed[(corner[0] + slab) // supersampling, (corner[1] + np.int64(row)) // supersampling, corner[2] :]
    start, stop = np.int32(count), np.int32(0)
    for i in range(count):
        move = entry(psi, row, i)
        stays = physics.dot(move, move) < needs[i]
        start = min(start, np.int32(count) if stays else np.int32(i))
        stop = max(stop, np.int32(0) if stays else np.int32(i + 1))
    # Whole SIMD blocks cost less than a remainder.
    return uint64(start & ~7), uint64(min((stop + 7) & ~7, count))


@inline
def widened(span: Any, start: Any, stop: Any) -> Any:
    return min(span[0], np.int64(start)), max(span[1], np.int64(stop))


@inline
def find_epochs(
    x: Any, y: Any, z: NDArray, constants: NDArray, second: NDArray | None, epochs: NDArray, start: Any, stop: Any
) -> None:
    for field in range(1 if second is None else 2):
        cone, own = physics.read_cone(constants, field), epochs[field]
        for i in range(start, stop):
            own[0, i], own[1, i] = physics.epoch((x, y, z[i]), cone)


@inline
def factors_at(epochs: NDArray, field: int, i: Any) -> Any:
    return epochs[field, 0, i], epochs[field, 1, i]


@inline
def motion_at(psi: NDArray, second: NDArray | None, row: Any, i: Any, epochs: NDArray) -> Any:
    moving = physics.motion(entry(psi, row, i), factors_at(epochs, 0, i))
    if second is None:
        return moving
    return physics.further(moving, entry(second, row, i), factors_at(epochs, 1, i))


@inline
def slab_of(field: NDArray | None, slab: int) -> Any:
    if field is None:
        return None
    return field[slab]


@inline
def observe_row(
    x: Any, y: Any, z: NDArray, psi: NDArray, second: NDArray | None, row: Any, epochs: NDArray, space: Any,
    t: NDArray, start: Any, stop: Any,
) -> None:  # fmt: skip
    for i in range(start, stop):
        set_column(t, i, physics.observe((x, y, z[i]), motion_at(psi, second, row, i, epochs), space))


@inline
def write_pulls(
    on_move: NDArray, on_flow: NDArray, factors: NDArray, out: NDArray, row: Any, first: int, start: Any, stop: Any
) -> None:
    """One field's cotangent along a whole row, of which the scratch holds the part from column `first` on."""
    for i in range(start, stop):
        pull = physics.motion_adjoint((column(on_move, i), column(on_flow, i)), (factors[0, i], factors[1, i]))
        set_entry(out, row, uint64(first) + i, pull)
    clear_outside(out, row, uint64(first) + start, uint64(first) + max(start, stop))


@inline
def clear_outside(out: NDArray, row: Any, start: Any, stop: Any) -> None:
    for axis in range(3):
        for i in range(start):
            out[axis, row, i] = 0
        for i in range(stop, uint64(out.shape[2])):
            out[axis, row, i] = 0


@inline
def warp_row(
    x: Any, y: Any, z: NDArray, psi: NDArray, row: Any, epochs: NDArray, constants: NDArray, table: NDArray,
    t: NDArray, masses: NDArray,
) -> None:  # fmt: skip
    space, span, warp = physics.read_space(constants), physics.vector_at(constants, 8), physics.read_warp(table)
    for i in range(uint64(len(masses))):
        s, masses[i] = physics.warped((x, y, z[i]), entry(psi, row, i), factors_at(epochs, 0, i), space, span, warp)
        set_column(t, i, s)


@inline
def position_row(
    x: Any, y: Any, z: NDArray, psi: NDArray, second: NDArray | None, row: Any, constants: NDArray, space: Any,
    warp: NDArray | None, epochs: NDArray, t: NDArray, masses: NDArray, start: Any, stop: Any,
) -> None:  # fmt: skip
    """Write a row's epochs, and into t the positions at which it is seen. A warp sets the masses too."""
    find_epochs(x, y, z, constants, second, epochs, start, stop)
    if warp is None:
        observe_row(x, y, z, psi, second, row, epochs, space, t, start, stop)
    else:
        warp_row(x, y, z, psi, row, epochs, constants, warp, t, masses)


@in_any_order
def plus(a: Any, b: Any) -> Any:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@inline
def is_idle(slopes: NDArray, values: NDArray, i: Any) -> bool:
    return values[i] == 0 and slopes[0, i] == 0 and slopes[1, i] == 0 and slopes[2, i] == 0


@inline
def unwarp_row(
    x: Any, y: Any, z: NDArray, psi: NDArray, row: Any, epochs: NDArray, constants: NDArray, table: NDArray,
    slopes: NDArray, values: NDArray, spare: Any, out: NDArray, on_table: NDArray,
) -> None:  # fmt: skip
    """The sums stay in registers, so that the loops vectorise. Only particles near the data have a cotangent."""
    space, span, warp = physics.read_space(constants), physics.vector_at(constants, 8), physics.read_warp(table)
    start, stop, per_cell = uint64(0), uint64(len(values)), physics.read_grid(constants)[1]
    while start < stop and is_idle(slopes, values, start):
        start += uint64(1)
    while start < stop and is_idle(slopes, values, stop - uint64(1)):
        stop -= uint64(1)
    start, stop = start & ~uint64(15), min((stop + uint64(15)) & ~uint64(15), uint64(len(values)))
    a = b = c = d = e = f = g = h = j = physics.scaled(psi.dtype.type(0), span)
    for i in range(start, stop):
        factors, slope = factors_at(epochs, 0, i), physics.times(column(slopes, i), per_cell)
        found = physics.warped_adjoint((x, y, z[i]), entry(psi, row, i), factors, space, span, warp, slope, values[i])
        a, b, c = plus(a, found[1][0]), plus(b, found[1][1]), plus(c, found[1][2])
        set_entry(out, row, i, found[0])
        set_column(spare[0], i, found[2])
        set_column(spare[1], i, found[3])
    for i in range(start, stop):
        n = physics.warp_terms(column(spare[0], i), column(spare[1], i))
        d, e, f, g, h, j = plus(d, n[0]), plus(e, n[1]), plus(f, n[2]), plus(g, n[3]), plus(h, n[4]), plus(j, n[5])
    clear_outside(out, row, start, stop)
    for index, total in enumerate((a, b, c, d, e, f, g, h, j)):
        for axis in range(3):
            on_table[index, axis] += total[axis]


@inline
def locate_all(t: NDArray, first_plane: Any, grid: Any, index: NDArray, start: Any, stop: Any) -> None:
    """Replace positions with places within cells, and note the cells."""
    for i in range(start, stop):
        voxel, within = physics.locate(column(t, i), first_plane, grid)
        index[i] = flat_index(voxel, grid)
        set_column(t, i, within)


@inline
def scratch(count: int, like: NDArray) -> Any:
    return np.empty(count, np.uint32), np.empty((3, count), like.dtype)


@kernel
def paint_slabs(
    psi: NDArray, second: NDArray | None, corner: Any, axes: Any, supersampling: int,
    needed: NDArray, constants: NDArray, warp: NDArray | None, canvas: NDArray, first_plane: int,
) -> Any:  # fmt: skip
    grid, space, count = physics.read_grid(constants), physics.read_space(constants), psi.shape[3]
    cells, offsets, origin = canvas.reshape(-1), corner_offsets(canvas), psi.dtype.type(first_plane)
    rows, columns = (psi.shape[2], 0), (count, 0)
    (index, t), epochs = scratch(count, psi), np.empty((2, 2, count), psi.dtype)
    masses = np.full(count, space[3][1])
    for slab in range(len(psi)):
        moves, others, x, z = psi[slab], slab_of(second, slab), axes[0][corner[0] + slab], axes[2][corner[2] :]
        for row in range(uint64(psi.shape[2])):
            y = axes[1][uint64(corner[1]) + row]
            start, stop = span_in_reach(moves, row, corner, slab, needed, supersampling)
            if start >= stop:
                continue
            rows, columns = widened(rows, row, row + uint64(1)), widened(columns, start, stop)
            position_row(x, y, z, moves, others, row, constants, space, warp, epochs, t, masses, start, stop)
            locate_all(t, origin, grid, index, start, stop)
            if falls_off(cells, offsets, index, start, stop):
                return False, rows, columns
            scatter(cells, offsets, index, t, masses, start, stop)
    return True, rows, columns


@kernel
def pull_slabs(
    psi: NDArray, second: NDArray | None, corner: Any, axes: Any, supersampling: int, needed: NDArray,
    constants: NDArray, warp: NDArray | None, canvas: NDArray, softening: float, out: NDArray,
    second_out: NDArray | None,
) -> NDArray:  # fmt: skip
    grid, space, count = physics.read_grid(constants), physics.read_space(constants), psi.shape[3]
    cells, offsets, origin = canvas.reshape(-1), corner_offsets(canvas), psi.dtype.type(0)
    (index, t), (near, slopes), epochs = scratch(count, psi), scratch(count, psi), np.empty((2, 2, count), psi.dtype)
    on_flow, masses, on_warp = np.empty_like(t), np.empty(count, psi.dtype), np.zeros((9, 3))
    for slab in range(len(psi)):
        moves, others, x, z = psi[slab], slab_of(second, slab), axes[0][corner[0] + slab], axes[2][corner[2] :]
        for row in range(uint64(psi.shape[2])):
            y = axes[1][uint64(corner[1]) + row]
            start, stop = span_in_reach(moves, row, corner, slab, needed, supersampling)
            position_row(x, y, z, moves, others, row, constants, space, warp, epochs, t, masses, start, stop)
            locate_all(t, origin, grid, index, start, stop)
            if warp is None:
                gather(cells, offsets, index, t, slopes, start, stop)
            else:
                gather_with_values(cells, offsets, index, t, slopes, masses)
            if softening:
                for axis in range(3):
                    inverse_width = psi.dtype.type(1 / (softening * grid[1][axis]))
                    soften(cells, offsets, index, t, slopes, axis, inverse_width, grid, near, start, stop)
            if warp is not None:
                unwarp_row(
                    x, y, z, moves, row, epochs, constants, warp, slopes, masses, (t, on_flow), out[slab], on_warp
                )
                continue
            for i in range(start, stop):
                pull = physics.cloud_pull(column(slopes, i), space[3][1], grid)
                pulls = physics.observe_adjoint((x, y, z[i]), motion_at(moves, others, row, i, epochs), space, pull)
                set_column(t, i, pulls[0])
                set_column(on_flow, i, pulls[1])
            write_pulls(t, on_flow, epochs[0], out[slab], row, corner[2], start, stop)
            if second_out is not None:
                write_pulls(t, on_flow, epochs[1], second_out[slab], row, corner[2], start, stop)
    return on_warp


@inline
def locate_particles(positions: NDArray, grid: Any, index: NDArray, t: NDArray) -> Any:
    count = uint64(len(positions))
    for i in range(count):
        set_column(t, i, (positions[i, 0], positions[i, 1], positions[i, 2]))
    locate_all(t, t.dtype.type(0), grid, index, uint64(0), count)
    return count


@kernel
def paint_particles(positions: NDArray, constants: NDArray, canvas: NDArray) -> None:
    grid, masses = physics.read_grid(constants), np.full(CHUNK, physics.read_space(constants)[3][1])
    index, t = scratch(CHUNK, positions)
    for first in range(0, len(positions), CHUNK):
        count = locate_particles(positions[first : first + CHUNK], grid, index, t)
        scatter(canvas.reshape(-1), corner_offsets(canvas), index, t, masses, uint64(0), count)


@kernel
def pull_particles(positions: NDArray, constants: NDArray, canvas: NDArray, out: NDArray) -> None:
    grid, mass = physics.read_grid(constants), physics.read_space(constants)[3][1]
    index, t = scratch(CHUNK, positions)
    for first in range(0, len(positions), CHUNK):
        count, pulls = locate_particles(positions[first : first + CHUNK], grid, index, t), out[first:]
        gather(canvas.reshape(-1), corner_offsets(canvas), index, t, t, uint64(0), count)
        for i in range(count):
            pulls[i, 0], pulls[i, 1], pulls[i, 2] = physics.cloud_pull(column(t, i), mass, grid)
