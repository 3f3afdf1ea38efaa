"""Triton kernels of the particle-mesh steps, built from those of `cuda_loops`."""

from typing import Any

import triton
import triton.language as tl

from torchborg.kernels.cuda_loops import lanes, load_vector, paint, physics, place, store_vector, values_at, vector_at


@triton.jit
def channel(canvas: "Any", index: tl.constexpr, n_x: tl.constexpr, n_y: tl.constexpr, n_z: tl.constexpr) -> "Any":
    return canvas + index * (n_x + 1) * (n_y + 1) * (n_z + 1)


@triton.jit(do_not_specialize=["n_slabs", "first_slab", "first_plane"])
def deposit(
    canvas: "Any", n_slabs: "Any", first_slab: "Any", xs: "Any", ys: "Any", zs: "Any", constants: "Any", moves: "Any",
    charges: "Any", first_plane: "Any", n_rows: tl.constexpr, row_size: tl.constexpr,
    n_x: tl.constexpr, n_y: tl.constexpr, n_z: tl.constexpr, block: tl.constexpr,
) -> None:  # fmt: skip
    _, q, offset, exists = lanes(n_slabs, first_slab, xs, ys, zs, n_rows, row_size, block)
    x = physics.plus(q, load_vector(moves + offset, n_rows * row_size, exists))
    placed = place(x, first_plane, physics.read_grid(constants), n_x, n_y, n_z)
    paint(canvas, placed, physics.read_space(constants)[3][1], exists, n_y, n_z)
    if charges is not None:
        charge = load_vector(charges + offset, n_rows * row_size, exists)
        for axis in tl.static_range(3):
            paint(channel(canvas, 1 + axis, n_x, n_y, n_z), placed, charge[axis], exists, n_y, n_z)


@triton.jit(do_not_specialize=["n_slabs", "first_slab"])
def step(
    fields: "Any", n_slabs: "Any", first_slab: "Any", xs: "Any", ys: "Any", zs: "Any", constants: "Any", moves: "Any",
    velocities: "Any", on_moves: "Any", on_velocities: "Any", steps: "Any", n_rows: tl.constexpr,
    row_size: tl.constexpr, n_x: tl.constexpr, n_y: tl.constexpr, n_z: tl.constexpr, block: tl.constexpr,
) -> None:  # fmt: skip
    stride: tl.constexpr = n_rows * row_size
    y: tl.constexpr = n_z + 1
    x: tl.constexpr = (n_y + 1) * y
    _, q, offset, exists = lanes(n_slabs, first_slab, xs, ys, zs, n_rows, row_size, block)
    move, velocity = load_vector(moves + offset, stride, exists), load_vector(velocities + offset, stride, exists)
    grid, forward, inverse = physics.read_grid(constants), vector_at(steps, 0), vector_at(steps, 1)
    _, at, t = place(physics.plus(q, move), 0, grid, n_x, n_y, n_z)
    force = (
        values_at(fields + at, exists, x, y),
        values_at(channel(fields, 1, n_x, n_y, n_z) + at, exists, x, y),
        values_at(channel(fields, 2, n_x, n_y, n_z) + at, exists, x, y),
    )
    if on_moves is None:
        move, velocity = physics.kick_and_drift(move, velocity, physics.force_at(force, t), forward)
    else:
        move, velocity = physics.step_back(move, velocity, physics.force_at(force, t), forward, inverse)
        pulls = load_vector(on_moves + offset, stride, exists), load_vector(on_velocities + offset, stride, exists)
        reaction = values_at(channel(fields, 3, n_x, n_y, n_z) + at, exists, x, y)
        pulls = physics.step_adjoint(pulls, force, reaction, t, forward, inverse, grid)
        store_vector(on_moves + offset, stride, pulls[0], exists)
        store_vector(on_velocities + offset, stride, pulls[1], exists)
    store_vector(moves + offset, stride, move, exists)
    store_vector(velocities + offset, stride, velocity, exists)
