"""Triton kernels around the physics, with one particle a lane."""

from types import ModuleType
from typing import Any

import triton
import triton.language as tl

from torchborg.kernels import physics as source

# Triton evaluates annotations as it compiles, and refuses other globals: these are quoted.


@triton.jit
def magnitude(x: "Any") -> "Any":
    return tl.abs(x)


@triton.jit
def floor(x: "Any") -> "Any":
    return tl.floor(x)


@triton.jit
def sqrt(x: "Any") -> "Any":
    return tl.sqrt(x)


@triton.jit
def vector_at(table: "Any", row: "Any") -> "Any":
    return tl.load(table + 3 * row), tl.load(table + 3 * row + 1), tl.load(table + 3 * row + 2)


annotations = dict.fromkeys(("Any", "Real", "Vector"), tl.constexpr(None))
physics: Any = ModuleType("physics")
vars(physics).update(
    source.compiled(triton.jit, abs=magnitude, floor=floor, sqrt=sqrt, vector_at=vector_at, tl=tl, **annotations)
)


@triton.jit
def load_vector(first: "Any", stride: "Any", mask: "Any") -> "Any":
    return tl.load(first, mask, 0), tl.load(first + stride, mask, 0), tl.load(first + 2 * stride, mask, 0)


@triton.jit
def store_vector(first: "Any", stride: "Any", vector: "Any", mask: "Any") -> None:
    for axis in tl.static_range(3):
        tl.store(first + axis * stride, vector[axis], mask)


@triton.jit
def bounded(voxel: "Any", count: tl.constexpr) -> "Any":
    """The voxel as an integer; 0 for NaN and for positions too large to wrap."""
    return tl.where((voxel >= 0) & (voxel < count), voxel, 0).to(tl.int32)


@triton.jit
def values_at(at: "Any", live: "Any", x: tl.constexpr, y: tl.constexpr) -> "Any":
    return (
        tl.load(at, live, 0), tl.load(at + 1, live, 0),
        tl.load(at + y, live, 0), tl.load(at + y + 1, live, 0),
        tl.load(at + x, live, 0), tl.load(at + x + 1, live, 0),
        tl.load(at + x + y, live, 0), tl.load(at + x + y + 1, live, 0),
    )  # fmt: skip


@triton.jit
def soften(
    slope: "Any", at: "Any", voxel: "Any", t: "Any", live: "Any", softening: "Any", grid: "Any",
    axis: tl.constexpr, stride: tl.constexpr, x: tl.constexpr, y: tl.constexpr,
) -> "Any":  # fmt: skip
    """One component of the slope, blended with the next cell's for the particles that are close to it."""
    share = physics.neighbour_share(t[axis], 1 / (softening * grid[1][axis]), grid)
    side = tl.where(t[axis] > 0.5, 1, -1)
    near = live & (share > 0) & (voxel + side >= 0) & (voxel + side < grid[2][axis])
    other = physics.cloud_slope(values_at(at + side * stride, near, x, y), t)[axis]
    return tl.where(near, physics.lerp(slope[axis], other, share), slope[axis])


@triton.jit
def window_shares(step: "Any", t: "Any") -> "Any":
    """A cloud's shares of three voxels in a line, if it starts in the first (step 0) or the second."""
    lower, upper = physics.split(1, t)
    return tl.where(step == 0, lower, 0), tl.where(step == 0, upper, lower), tl.where(step == 0, 0, upper)


@triton.jit
def paint_cubes(
    canvas: "Any", voxel: "Any", t: "Any", mass: "Any", live: "Any", x: tl.constexpr, y: tl.constexpr
) -> "Any":
    """Paint each row of eight lattice neighbours as one, and return the strays that did not fit.

    Their clouds nearly always lie within 3×3×3 voxels, where summing first saves most of the atomics.
    """
    low = (
        tl.min(tl.where(live, voxel[0], 2**30), 1, keep_dims=True),
        tl.min(tl.where(live, voxel[1], 2**30), 1, keep_dims=True),
        tl.min(tl.where(live, voxel[2], 2**30), 1, keep_dims=True),
    )
    steps = (voxel[0] - low[0], voxel[1] - low[1], voxel[2] - low[2])
    # A NaN would spread over the whole window, which may reach past the canvas: it goes with the strays.
    fits = live & (steps[0] < 2) & (steps[1] < 2) & (steps[2] < 2) & (t[0] + t[1] + t[2] >= 0)
    shares = (window_shares(steps[0], t[0]), window_shares(steps[1], t[1]), window_shares(steps[2], t[2]))
    at = canvas + (low[0] * x + low[1] * y + low[2])
    for i in tl.static_range(27):
        share = shares[0][i // 9] * shares[1][i // 3 % 3] * shares[2][i % 3]
        total = tl.sum(tl.where(fits, mass * share, 0), 1, keep_dims=True)
        tl.atomic_add(at + (i // 9 * x + i // 3 % 3 * y + i % 3), total, total != 0, sem="relaxed")
    return live & ~fits


@triton.jit
def place(
    s: "Any", first_plane: "Any", grid: "Any", n_x: tl.constexpr, n_y: tl.constexpr, n_z: tl.constexpr
) -> "Any":  # fmt: skip
    """The voxel below s, its offset in a canvas, and how far past it s is."""
    below, t = physics.locate(s, first_plane, grid)
    voxel = (bounded(below[0], n_x), bounded(below[1], n_y), bounded(below[2], n_z))
    return voxel, (voxel[0] * (n_y + 1) + voxel[1]) * (n_z + 1) + voxel[2], t


@triton.jit
def paint(canvas: "Any", placed: "Any", mass: "Any", live: "Any", n_y: tl.constexpr, n_z: tl.constexpr) -> None:
    y: tl.constexpr = n_z + 1
    x: tl.constexpr = (n_y + 1) * y
    if len(live.shape) == 2:
        live = paint_cubes(canvas, placed[0], placed[2], mass, live, x, y)
    weights = physics.cloud_weights(mass, placed[2])
    for i in tl.static_range(8):
        tl.atomic_add(canvas + placed[1] + (i // 4 * x + i // 2 % 2 * y + i % 2), weights[i], live, sem="relaxed")


@triton.jit
def pull_at(
    canvas: "Any", placed: "Any", mass: "Any", live: "Any", grid: "Any", softening: "Any",
    softened: tl.constexpr, n_y: tl.constexpr, n_z: tl.constexpr,
) -> "Any":  # fmt: skip
    """∂L/∂s: the adjoint of `paint`."""
    y: tl.constexpr = n_z + 1
    x: tl.constexpr = (n_y + 1) * y
    voxel, at, t = placed[0], canvas + placed[1], placed[2]
    slope = physics.cloud_slope(values_at(at, live, x, y), t)
    if softened:
        slope = (
            soften(slope, at, voxel[0], t, live, softening, grid, 0, x, x, y),
            soften(slope, at, voxel[1], t, live, softening, grid, 1, y, x, y),
            soften(slope, at, voxel[2], t, live, softening, grid, 2, 1, x, y),
        )
    return physics.cloud_pull(slope, mass, grid)


@triton.jit
def lanes(
    n_slabs: "Any", first_slab: "Any", xs: "Any", ys: "Any", zs: "Any",
    n_rows: tl.constexpr, row_size: tl.constexpr, block: tl.constexpr,
) -> "Any":  # fmt: skip
    """Each lane's index in the lattice, its q, its offset in a field, and if it exists. A row is a 2×2×2 cube."""
    cubes_y: tl.constexpr = (n_rows + 1) // 2
    cubes_z: tl.constexpr = (row_size + 1) // 2
    cube, member = (tl.program_id(0) * (block // 8) + tl.arange(0, block // 8))[:, None], tl.arange(0, 8)[None, :]
    slab = cube // (cubes_y * cubes_z) * 2 + member // 4
    i, j, k = first_slab + slab, cube // cubes_z % cubes_y * 2 + member // 2 % 2, cube % cubes_z * 2 + member % 2
    exists = (slab < n_slabs) & (j < n_rows) & (k < row_size)
    q = (tl.load(xs + i, exists, 0), tl.load(ys + j, exists, 0), tl.load(zs + k, exists, 0))
    return (i, j, k), q, slab * (3 * n_rows * row_size) + j * row_size + k, exists


@triton.jit(do_not_specialize=["n_slabs", "first_slab", "first_plane"])
def lattice_particles(
    canvas: "Any", n_slabs: "Any", constants: "Any", first: "Any", second: "Any", out: "Any", second_out: "Any",
    on_warp: "Any", xs: "Any", ys: "Any", zs: "Any", needed: "Any", warp: "Any", first_slab: "Any", first_plane: "Any",
    softening: "Any", supersampling: tl.constexpr, softened: tl.constexpr,
    adjoint: tl.constexpr, n_x: tl.constexpr, n_y: tl.constexpr, n_z: tl.constexpr, block: tl.constexpr,
) -> None:  # fmt: skip
    """Paint slabs of the lattice from Ψ and any second field, or write the cotangents of those."""
    row_size: tl.constexpr = n_z * supersampling
    slab_size: tl.constexpr = n_y * supersampling * row_size
    index, q, offset, exists = lanes(n_slabs, first_slab, xs, ys, zs, n_y * supersampling, row_size, block)
    psi = load_vector(first + offset, slab_size, exists)
    live = exists
    if needed is not None:
        cell_row = (index[0] // supersampling * n_y + index[1] // supersampling).to(tl.int64)
        live = exists & ~(physics.dot(psi, psi) < tl.load(needed + cell_row * row_size + index[2], exists, 0))
    grid, space = physics.read_grid(constants), physics.read_space(constants)
    factors = physics.epoch(q, physics.read_cone(constants, 0))
    moving = physics.motion(psi, factors)
    if second is not None:
        second_factors = physics.epoch(q, physics.read_cone(constants, 1))
        moving = physics.further(moving, load_vector(second + offset, slab_size, exists), second_factors)
    if warp is None:
        s, mass = physics.observe(q, moving, space), space[3][1]
    else:
        span, table = vector_at(constants, 8), physics.read_warp(warp)
        s, mass = physics.warped(q, psi, factors, space, span, table)
    placed = place(s, first_plane, grid, n_x, n_y, n_z)
    if not adjoint:
        paint(canvas, placed, mass, live, n_y, n_z)
    elif warp is None:
        pull = pull_at(canvas, placed, mass, live, grid, softening, softened, n_y, n_z)
        pulls = physics.observe_adjoint(q, moving, space, pull)
        store_vector(out + offset, slab_size, physics.motion_adjoint(pulls, factors), exists)
        if second is not None:
            store_vector(second_out + offset, slab_size, physics.motion_adjoint(pulls, second_factors), exists)
    else:
        slope = pull_at(canvas, placed, 1, live, grid, softening, softened, n_y, n_z)
        value = physics.cloud_value(values_at(canvas + placed[1], live, (n_y + 1) * (n_z + 1), n_z + 1), placed[2])
        pull, affine, on_factors, on_map = physics.warped_adjoint(q, psi, factors, space, span, table, slope, value)
        terms = affine + physics.warp_terms(on_factors, on_map)
        store_vector(out + offset, slab_size, pull, exists)
        for i in tl.static_range(27):
            tl.store(on_warp + 27 * tl.program_id(0) + i, tl.sum(tl.where(exists, terms[i // 3][i % 3], 0)))


@triton.jit(do_not_specialize=["count"])
def loose_particles(
    canvas: "Any", count: "Any", constants: "Any", positions: "Any", out: "Any", adjoint: tl.constexpr,
    n_x: tl.constexpr, n_y: tl.constexpr, n_z: tl.constexpr, block: tl.constexpr,
) -> None:  # fmt: skip
    """Paint positions (n, 3), or write their cotangent into `out`."""
    particle = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    exists = particle < count
    grid, mass = physics.read_grid(constants), physics.read_space(constants)[3][1]
    placed = place(load_vector(positions + 3 * particle, 1, exists), 0, grid, n_x, n_y, n_z)
    if adjoint:
        store_vector(out + 3 * particle, 1, pull_at(canvas, placed, mass, exists, grid, 0, False, n_y, n_z), exists)
    else:
        paint(canvas, placed, mass, exists, n_y, n_z)
