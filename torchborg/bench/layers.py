"""Each layer's forward pass and gradient, beside its peer or its plain-PyTorch form."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchborg.bench import plain
from torchborg.bench.survey import footprint
from torchborg.bench.timing import Result, median_seconds, peak_memory
from torchborg.box import Box
from torchborg.cosmology import Cosmology
from torchborg.nn import CIC, LPT, PM, AlcockPaczynski, LinearField, Overdispersed, QuadraticBias, RobustPoisson

LARGEST_COMPARED = 128**3  # voxels, at which the peer already needs 9 GB
PATCH_VOXELS = 1000
PM_BOX = 677.7  # Mpc/h, that of 2M++


class TrialCosmology(nn.Module):
    """The Alcock–Paczyński layer, whose backward pass also gives the gradient in its three numbers."""

    def __init__(self, box: Box) -> None:
        super().__init__()
        self.layer = AlcockPaczynski(LPT(box, Cosmology()), footprint(box), (0.15, 0.55), (-1.3, -0.7))
        self.values = nn.Parameter(torch.tensor([0.31, -0.9, 1.0], dtype=torch.float64))

    def forward(self, white_noise: Tensor) -> Tensor:
        return self.layer(white_noise, *self.values)


def time_layer(name: str, box: Box, dtype: torch.dtype, device: torch.device, budget: float, compare: bool) -> Result:
    """Time a layer on a draw from the prior, for about `budget` seconds."""
    torch.manual_seed(0)
    layer, x, plain_form = _set_up(name, box, torch.randn(box.shape, dtype=dtype).to(device))
    with torch.no_grad():
        value = layer(x)
    cotangent = torch.randn_like(value)
    forward, backward = pass_seconds(layer, x, cotangent, budget)
    traffic = gravity_traffic(layer, x) if name == "gravity" else None
    result = Result(forward + backward, peak_memory(device), backward, traffic)
    if compare and name in ("2lpt", "ap"):
        seconds = sum(pass_seconds(LPT(box, Cosmology()), x, cotangent, budget))
        return replace(result, other="first order", other_seconds=seconds)
    if not compare or box.n_voxels > LARGEST_COMPARED:
        return result

    if plain_form:
        other, expected = "plain PyTorch", plain_form(x).numpy(force=True)
        seconds = sum(pass_seconds(plain_form, x, cotangent, budget))
    elif isinstance(layer, LPT) and dtype == torch.float32 and find_spec("jaxpm"):
        from torchborg.bench.peer import jax, peer_gravity

        peer, seen = peer_gravity(layer, x, cotangent), 1 if layer.region is None else layer.region.numpy(force=True)
        other, expected = f"JaxPM on {jax.default_backend()}", np.asarray(peer()[0]) * seen
        seconds = median_seconds([lambda _: peer()], device, budget)[0]
    elif isinstance(layer, PM) and dtype == torch.float32 and find_spec("jaxpm") and len(set(box.shape)) == 1:
        from torchborg.bench.peer_pm import jax, peer_pm

        peer = peer_pm(layer, x, cotangent)
        other, expected = f"JaxPM on {jax.default_backend()}", np.asarray(peer()[0])
        seconds = median_seconds([lambda _: peer()], device, budget)[0]
        if jax.default_backend() == device.type == "cpu":
            other += f", which takes this process to {peak_memory(device) / 1e9:.1f} GB"
    else:
        return result
    difference = np.linalg.norm(value.numpy(force=True) - expected) / np.linalg.norm(expected)
    return replace(result, other=other, other_seconds=seconds, difference=float(difference))


def pass_seconds(layer: Callable, x: Tensor, cotangent: Tensor, budget: float) -> list[float]:
    """Seconds for the forward pass, and for the gradient in its input."""
    x = x.detach().requires_grad_()
    inputs = [x, layer.values] if isinstance(layer, TrialCosmology) else [x]
    return median_seconds([lambda _: layer(x), lambda y: torch.autograd.grad(y, inputs, cotangent)], x.device, budget)


def gravity_traffic(gravity: Any, delta: Tensor) -> float:
    """Bytes that the two passes move if each stage reads its input and writes its output once."""
    transform = gravity.plan(delta)[0].transform
    planes, psi = 2 * math.prod(transform.plane_shape), 3 * math.prod(transform.lattice)
    lines = psi / gravity.supersampling  # complex, but only the k_z that are not padding
    return 2 * delta.itemsize * (4 * delta.numel() + 2 * (planes + lines + psi)) + psi * delta.itemsize


def _set_up(name: str, box: Box, noise: Tensor) -> tuple[nn.Module, Tensor, Callable | None]:
    """A layer, its input, and its plain form."""
    linear = LinearField(box, Cosmology())
    if name == "linear":
        return linear, noise, None
    if name == "2lpt":
        return LPT(box, Cosmology(), order=2), linear(noise), None
    if name == "ap":
        return TrialCosmology(box).to(noise.device), noise, None
    if name == "pm":  # as JaxPM is: a particle a voxel, the plain force, and real space at one epoch
        small = Box(box.shape, (PM_BOX,) * 3)
        layer = PM(small, Cosmology(), supersampling=1, sharpen=False, rsd=False, a=1.0)
        return layer, LinearField(small, Cosmology())(noise), None
    gravity = LPT(box, Cosmology(), region=footprint(box) if name == "region" else None).to(noise.device)
    if name in ("gravity", "region"):
        return gravity, linear(noise), None
    if name == "cic":
        positions = LPT(box, Cosmology(), supersampling=1).particles(linear(noise))[0]
        return CIC(box), positions, partial(plain.cic, box)
    bias, density = QuadraticBias().to(noise), gravity(linear(noise))
    if name == "bias":
        return bias, density, partial(plain.bias, bias.Q.detach())
    intensity = bias(density).detach().flatten()
    counts, patch = torch.poisson(intensity), torch.arange(box.n_voxels, device=noise.device) // PATCH_VOXELS
    if name == "robust_poisson":
        return RobustPoisson(counts, patch), intensity, partial(plain.eq10, counts, patch)
    likelihood = Overdispersed(counts, patch)
    return likelihood, intensity, partial(plain.overdispersed, counts, patch, likelihood.dispersion.detach())
