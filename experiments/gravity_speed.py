"""Time gravity's forward pass plus gradient against the same model in JAX with JaxPM's CIC.

pip install '.[peer]'
python experiments/gravity_speed.py [grid side, 128 by default]
"""

import os
import sys
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jaxpm.painting import _cic_paint_impl  # the public cic_paint takes only one particle a cell

import torchborg as tb

SUPERSAMPLING = 2


def peer_model(box: tb.Box, cosmology: tb.Cosmology) -> tuple[Callable, tuple]:
    """Light-cone LPT, RSD and CIC in JAX, and the constants that it takes, which are computed once."""
    n, m, size = box.shape[0], box.shape[0] * SUPERSAMPLING, box.size[0]
    axes, half = box.axes(SUPERSAMPLING), n // 2
    distances = np.linspace(*box.distance_range(), 4096)
    a, r = cosmology.scale_factor(distances), np.sqrt(sum(axis**2 for axis in axes))
    growth, rate = (np.interp(r, distances, f(a))[..., None] for f in (cosmology.growth, cosmology.growth_rate))
    k = box.wavenumbers()
    k[0, 0, 0] = k[half] = k[:, half] = k[:, :, half] = np.inf
    green = [1j * component / k**2 * SUPERSAMPLING**3 for component in box.wavevectors()]
    corner = jnp.array(box.corner)

    def pad(spectrum: jax.Array) -> jax.Array:
        centred = jnp.pad(jnp.fft.fftshift(spectrum, (0, 1)), [((m - n) // 2,) * 2] * 2 + [(0, (m - n) // 2)])
        return jnp.fft.ifftshift(centred, (0, 1))

    def density(delta: jax.Array, green: jax.Array, growth: jax.Array, rate: jax.Array) -> jax.Array:
        spectrum = jnp.fft.rfftn(delta)
        move = growth * jnp.stack([jnp.fft.irfftn(pad(g * spectrum), (m, m, m)) for g in green], -1)
        q = jnp.stack(jnp.broadcast_arrays(*map(jnp.asarray, axes)), -1)
        x = corner + (q + move - corner) % size
        s = x + rate * (move * x).sum(-1, keepdims=True) / (x * x).sum(-1, keepdims=True) * x
        return _cic_paint_impl(jnp.zeros(box.shape), (s - corner) * (n / size)) / SUPERSAMPLING**3 - 1

    return density, tuple(jnp.asarray(np.array(constant)) for constant in (green, growth, rate))


def median_seconds(work: Callable, repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def main(side: int = 128) -> None:
    box, cosmology = (
        tb.Box((side,) * 3, (15.625 * side,) * 3, (300.0, -7.8 * side, -7.8 * side)),
        tb.Cosmology(),
    )
    torch.manual_seed(0)
    delta, cotangent = (
        tb.LinearField(box, cosmology)(torch.randn(box.shape)).requires_grad_(),
        torch.randn(box.shape),
    )
    gravity = tb.LPT(box, cosmology, supersampling=SUPERSAMPLING)
    model, constants = peer_model(box, cosmology)
    arguments = (jnp.asarray(delta.detach().numpy()), jnp.asarray(cotangent.numpy()), constants)

    def ours() -> tuple:
        density = gravity(delta)
        return density.detach().numpy(), torch.autograd.grad(density, delta, cotangent)[0].numpy()

    @jax.jit
    def peer(delta: jax.Array, cotangent: jax.Array, constants: tuple) -> tuple:
        density, pullback = jax.vjp(lambda field: model(field, *constants), delta)
        return density, pullback(cotangent)[0]

    # The first calls also compile both.
    for name, a, b in zip(("density", "gradient"), ours(), peer(*arguments), strict=True):
        print(f"{name}: relative difference {np.linalg.norm(a - b) / np.linalg.norm(a):.1e}")
    our_time = median_seconds(ours, 15)
    peer_time = median_seconds(lambda: jax.block_until_ready(peer(*arguments)), 5)
    print(f"{side}³, {os.cpu_count()} cores: ours {our_time:.3f} s, JAX {peer_time:.2f} s, {peer_time / our_time:.1f}×")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
