"""Particle-mesh gravity from JaxPM's own painting and force, in one jitted function."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxpm.painting import _cic_paint_impl
from jaxpm.pm import pm_forces
from torch import Tensor

from torchborg.kernels.backend import backend_for
from torchborg.kernels.displacement import WholeDisplacement
from torchborg.kernels.modes import to_modes
from torchborg.nn import PM


def peer_pm(gravity: PM, delta: Tensor, cotangent: Tensor) -> Callable[[], Any]:
    """A function that returns the real-space density, and its pullback to the particles at the first kick.

    It takes our steps and is handed our start, whose cost it is spared. The mesh must be the lattice, in a cube.
    Each step is checkpointed; otherwise ten of them need 28 GB at 128³.
    """
    (lattice, (second_order, mesh)), backend, modes = gravity.plan(delta), backend_for(delta), to_modes(delta)
    orders = (WholeDisplacement.apply(modes, lattice.transform, backend), second_order(modes, backend))
    move, velocity = np.tensordot(mesh.start, [psi.movedim(1, -1).numpy(force=True) for psi in orders], 1)
    q, cell = np.stack(np.broadcast_arrays(*gravity.box.axes(gravity.supersampling)), -1), mesh.box.cell[0]
    steps, offset = np.array(mesh.steps.tolist())[:, 0], (mesh.box.corner[0] - gravity.box.corner[0]) / cell
    steps[-1, 2] = steps[0, 2] / 2

    def step(state: tuple, row: jax.Array) -> tuple:
        velocity = row[0] * state[1] + row[1] * pm_forces(state[0], mesh.box.shape)
        return (state[0] + row[2] * velocity, velocity), None

    def density(*state: jax.Array) -> jax.Array:
        (x, _), _ = jax.lax.scan(jax.checkpoint(step), state, jnp.asarray(steps))
        return _cic_paint_impl(jnp.zeros(gravity.box.shape), (x + offset) / gravity.mesh) / gravity.mesh**3 - 1

    @jax.jit
    def both(cotangent: jax.Array, *state: jax.Array) -> tuple:
        value, pullback = jax.vjp(density, *state)
        return value, pullback(cotangent)

    inputs = (cotangent.numpy(force=True), (q + move - mesh.box.corner) / cell, velocity / cell)
    arguments = [jnp.asarray(array) for array in inputs]
    return lambda: jax.block_until_ready(both(*arguments))
