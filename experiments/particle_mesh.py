"""The particle-mesh solver against JaxPM, and its convergence with the steps and the mesh.

    pip install '.[peer]'
    python experiments/particle_mesh.py

Each row is the final power over a reference's, in bands up to the grid's Nyquist frequency.
"""

import jax
import jax.numpy as jnp
import jax_cosmo
import numpy as np
import torch
from jaxpm.pm import make_ode_fn
from numpy.typing import NDArray

import torchborg as tb

BOX, COSMOLOGY = tb.Box((32, 32, 32), (170.0, 170.0, 170.0)), tb.Cosmology()
EDGES = np.array([0.01, 0.15, 0.3, 0.4, 0.5, 0.75, 1])  # of the Nyquist frequency
A_START, LEAPFROG_STEPS = 0.1, 60


def power(density: torch.Tensor) -> NDArray:
    bands = np.digitize(BOX.wavenumbers() * BOX.cell[0] / np.pi, EDGES).ravel()
    return np.bincount(bands, torch.fft.rfftn(density).abs().square().flatten())[1 : len(EDGES)]


def jaxpm_density(delta: torch.Tensor, supersampling: int) -> torch.Tensor:
    """From our particles at A_START, JaxPM's own equations of motion in a, by leapfrog on a mesh like the lattice."""
    x, v = (t.numpy() for t in tb.LPT(BOX, COSMOLOGY, 2, supersampling, a=A_START).particles(delta))
    cell, shape = BOX.cell[0] / supersampling, tuple(n * supersampling for n in BOX.shape)
    matter = {"Omega_c": COSMOLOGY.omega_m - COSMOLOGY.omega_b, "Omega_b": COSMOLOGY.omega_b}
    cosmology, slope = jax_cosmo.Planck15(**matter), make_ode_fn(shape)
    edges = np.geomspace(A_START, 1, 2 * LEAPFROG_STEPS + 1)

    @jax.jit
    def step(x: jax.Array, p: jax.Array, a: jax.Array) -> tuple:
        x += (a[1] - a[0]) * slope((x, p), jnp.sqrt(a[0] * a[1]), cosmology)[0]
        p += (a[2] - a[0]) * slope((x, p), a[1], cosmology)[1]
        return x + (a[2] - a[1]) * slope((x, p), jnp.sqrt(a[1] * a[2]), cosmology)[0], p

    state = (x / cell + 0.5).reshape(*shape, 3), (A_START * v / 100 / cell).reshape(*shape, 3)
    for index in range(LEAPFROG_STEPS):
        state = step(*state, edges[2 * index : 2 * index + 3])
    return tb.CIC(BOX)(torch.tensor((np.asarray(state[0]) - 0.5) * cell))


def main() -> None:
    delta = tb.LinearField(BOX, COSMOLOGY)(torch.randn(BOX.shape, generator=torch.Generator().manual_seed(0)))

    def pm(**options: float) -> torch.Tensor:
        return tb.PM(BOX, COSMOLOGY, a=1.0, rsd=False, a_start=A_START, **options)(delta)

    def show(label: str, density: torch.Tensor, reference: torch.Tensor) -> None:
        ratios = "".join(f"{ratio:7.3f}" for ratio in power(density) / power(reference))
        print(f"{label:<44}{ratios}{float((density - reference).norm() / reference.norm()):9.4f}", flush=True)

    print(f"{'k / Nyquist, up to':<44}{''.join(f'{edge:7.2f}' for edge in EDGES[1:])}  L2 error")
    for factor in (1, 2):
        ours = pm(supersampling=factor, sharpen=False)
        show(f"plain force / JaxPM, supersampling {factor}", ours, jaxpm_density(delta, factor))
    converged, resolved = pm(steps=128), pm(steps=32, supersampling=4)
    for steps in (1, 2, 4, 8, 10, 16, 32):
        show(f"{steps} steps / 128", pm(steps=steps), converged)
    for label, options in (("default", {}), ("sharpen=False", {"sharpen": False}), ("mesh=4", {"mesh": 4})):
        show(f"{label} / twice the particles and mesh", pm(**options), resolved)
    for order in (1, 2):
        show(f"LPT of order {order} / the same", tb.LPT(BOX, COSMOLOGY, order, a=1.0, rsd=False)(delta), resolved)


if __name__ == "__main__":
    main()
