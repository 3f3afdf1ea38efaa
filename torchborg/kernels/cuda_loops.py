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
def slope_at(at: "Any", t: "Any", live: "Any", x: tl.constexpr, y: tl.constexpr) -> "Any":
    values = (
        tl.load(at, live, 0), tl.load(at + 1, live, 0),
        tl.load(at + y, live, 0), tl.load(at + y + 1, live, 0),
        tl.load(at + x, live, 0), tl.load(at + x + 1, live, 0),
        tl.load(at + x + y, live, 0), tl.load(at + x + y + 1, live, 0),
    )  # fmt: skip
    return physics.cloud_slope(values, t)


@triton.jit
def soften(
    slope: "Any", at: "Any", voxel: "Any", t: "Any", live: "Any", softening: "Any", grid: "Any",
    axis: tl.constexpr, stride: tl.constexpr, x: tl.constexpr, y: tl.constexpr,
) -> "Any":  # fmt: skip
    """One component of the slope, blended with the next cell's for the particles that are close to it."""
    share = physics.neighbour_share(t[axis], 1 / (softening * grid[1][axis]), grid)
    side = tl.where(t[axis] > 0.5, 1, -1)
    near = live & (share > 0) & (voxel + side >= 0) & (voxel + side < grid[2][axis])
    other = slope_at(at + side * stride, t, near, x, y)[axis]
    return tl.where(near, physics.lerp(slope[axis], other, share), slope[axis])


@triton.jit
def cloud(
    s: "Any", live: "Any", canvas: "Any", constants: "Any", first_plane: "Any", softening: "Any",
    n_x: tl.constexpr, n_y: tl.constexpr, n_z: tl.constexpr, softened: tl.constexpr, adjoint: tl.constexpr,
) -> "Any":  # fmt: skip
    """Paint the live particles at s; or, as the adjoint, return their ∂L/∂s."""
    grid = physics.read_grid(constants)
    mass = physics.read_space(constants)[3][1]
    below, t = physics.locate(s, first_plane, grid)
    voxel = (bounded(below[0], n_x), bounded(below[1], n_y), bounded(below[2], n_z))
    y: tl.constexpr = n_z + 1
    x: tl.constexpr = (n_y + 1) * y
    at = canvas + (voxel[0] * x + voxel[1] * y + voxel[2])
    if adjoint:
        slope = slope_at(at, t, live, x, y)
        if softened:
            slope = (
                soften(slope, at, voxel[0], t, live, softening, grid, 0, x, x, y),
                soften(slope, at, voxel[1], t, live, softening, grid, 1, y, x, y),
                soften(slope, at, voxel[2], t, live, softening, grid, 2, 1, x, y),
            )
        s = physics.cloud_pull(slope, mass, grid)
    else:
        weights = physics.cloud_weights(mass, t)
        for i in tl.static_range(8):
            tl.atomic_add(at + (i // 4 * x + i // 2 % 2 * y + i % 2), weights[i], live, sem="relaxed")
    return s


@triton.jit(do_not_specialize=["count", "first_slab", "first_plane"])
def lattice_particles(
    count: "Any", canvas: "Any", constants: "Any", psi: "Any", out: "Any",
    xs: "Any", ys: "Any", zs: "Any", needed: "Any", first_slab: "Any", first_plane: "Any",
    softening: "Any", supersampling: tl.constexpr, softened: tl.constexpr, has_region: tl.constexpr,
    adjoint: tl.constexpr, n_x: tl.constexpr, n_y: tl.constexpr, n_z: tl.constexpr, block: tl.constexpr,
) -> None:  # fmt: skip
    """Paint slabs of the lattice from Ψ, or write their ∂L/∂Ψ into `out`."""
    row_size: tl.constexpr = n_z * supersampling
    slab_size: tl.constexpr = n_y * supersampling * row_size
    particle = tl.program_id(0) * block + tl.arange(0, block)
    exists = particle < count
    slab, place = particle // slab_size, particle % slab_size
    i, j, k = first_slab + slab, place // row_size, place % row_size
    offset = slab * (3 * slab_size) + place

    move = load_vector(psi + offset, slab_size, exists)
    live = exists
    if has_region:
        cell_row = (i // supersampling * n_y + j // supersampling).to(tl.int64)
        live = exists & ~(physics.dot(move, move) < tl.load(needed + cell_row * row_size + k, exists, 0))
    q = (tl.load(xs + i, exists, 0), tl.load(ys + j), tl.load(zs + k))
    space = physics.read_space(constants)
    growth, rate = physics.epoch(q, physics.read_cone(constants))
    s = physics.observe(q, move, growth, rate, space)
    pull = cloud(s, live, canvas, constants, first_plane, softening, n_x, n_y, n_z, softened, adjoint)
    if adjoint:
        store_vector(out + offset, slab_size, physics.observe_adjoint(q, move, growth, rate, space, pull), exists)


@triton.jit(do_not_specialize=["count"])
def loose_particles(
    count: "Any", canvas: "Any", constants: "Any", positions: "Any", out: "Any", adjoint: tl.constexpr,
    n_x: tl.constexpr, n_y: tl.constexpr, n_z: tl.constexpr, block: tl.constexpr,
) -> None:  # fmt: skip
    """Paint positions (n, 3), or write their cotangent into `out`."""
    particle = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    exists = particle < count
    s = load_vector(positions + 3 * particle, 1, exists)
    pull = cloud(s, exists, canvas, constants, 0, 0, n_x, n_y, n_z, False, adjoint)
    if adjoint:
        store_vector(out + 3 * particle, 1, pull, exists)
