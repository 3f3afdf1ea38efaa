"""Numba loops of the particle-mesh steps, built from those of `cpu_loops`."""

from typing import Any

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from torchborg.kernels.cpu_loops import (
    column,
    corner_offsets,
    entry,
    falls_off,
    inline,
    kernel,
    locate_all,
    physics,
    scatter,
    scratch,
    set_column,
    set_entry,
    values_at,
)


@inline
def locate_row(
    move: NDArray, x: Any, axes: Any, row: Any, first_plane: Any, grid: Any, index: NDArray, t: NDArray
) -> None:
    y, z, count = axes[1][row], axes[2], uint64(len(index))
    for i in range(count):
        set_column(t, i, physics.plus((x, y, z[i]), entry(move, row, i)))
    locate_all(t, t.dtype.type(first_plane), grid, index, uint64(0), count)


@kernel
def deposit_slabs(
    move: NDArray, charges: NDArray | None, first_slab: int, axes: Any, constants: NDArray, canvas: NDArray,
    first_plane: int,
) -> bool:  # fmt: skip
    grid, cells, offsets = physics.read_grid(constants), canvas.reshape(len(canvas), -1), corner_offsets(canvas[0])
    (index, t), ones, count = scratch(move.shape[3], move), np.ones(move.shape[3], move.dtype), uint64(move.shape[3])
    for slab in range(len(move)):
        for row in range(uint64(move.shape[2])):
            locate_row(move[slab], axes[0][first_slab + slab], axes, row, first_plane, grid, index, t)
            if falls_off(cells[0], offsets, index, uint64(0), count):
                return False
            scatter(cells[0], offsets, index, t, ones, uint64(0), count)
            if charges is not None:
                for axis in range(3):
                    scatter(cells[1 + axis], offsets, index, t, charges[slab, axis, row], uint64(0), count)
    return True


@kernel
def step_slabs(
    moves: NDArray, velocities: NDArray, pulls: Any, first_slab: int, axes: Any, constants: NDArray, fields: NDArray,
    steps: NDArray,
) -> None:  # fmt: skip
    grid, cells, offsets = physics.read_grid(constants), fields.reshape(len(fields), -1), corner_offsets(fields[0])
    (index, t), step, inverse = scratch(moves.shape[3], moves), physics.vector_at(steps, 0), physics.vector_at(steps, 1)
    along_x, along_y, along_z, reaction, felt = cells[0], cells[1], cells[2], cells[-1], np.empty_like(t)
    for slab in range(len(moves)):
        move, velocity = moves[slab], velocities[slab]
        for row in range(uint64(moves.shape[2])):
            locate_row(move, axes[0][first_slab + slab], axes, row, 0, grid, index, t)
            for i in range(uint64(len(index))):
                at, within = index[i], column(t, i)
                force = (
                    values_at(along_x, offsets, at),
                    values_at(along_y, offsets, at),
                    values_at(along_z, offsets, at),
                )
                set_column(felt, i, physics.force_at(force, within))
                if pulls is not None:
                    own = entry(pulls[0][slab], row, i), entry(pulls[1][slab], row, i)
                    own = physics.step_adjoint(
                        own, force, values_at(reaction, offsets, at), within, step, inverse, grid
                    )
                    set_entry(pulls[0][slab], row, i, own[0])
                    set_entry(pulls[1][slab], row, i, own[1])
            for i in range(uint64(len(index))):
                if pulls is None:
                    after = physics.kick_and_drift(entry(move, row, i), entry(velocity, row, i), column(felt, i), step)
                else:
                    after = physics.step_back(
                        entry(move, row, i), entry(velocity, row, i), column(felt, i), step, inverse
                    )
                set_entry(move, row, i, after[0])
                set_entry(velocity, row, i, after[1])
