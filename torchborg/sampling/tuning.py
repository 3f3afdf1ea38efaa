"""Tuning in warm-up: step sizes from acceptance, and metrics from curvature."""

import math

import torch
from torch import Tensor

from torchborg.sampling.target import LogDensity, SamplerError

SMALLEST_STEP = 1e-7


def tuned_step(step_size: float, acceptance: float, target: float, progress: float) -> float:
    """A Robbins–Monro update of ln(step), whose gain falls as progress runs from 0 to 1."""
    gain = 0.6 / (1 + 9 * progress)
    return checked_step(step_size * math.exp(gain * (acceptance - target)))


def checked_step(step_size: float) -> float:
    if not step_size > SMALLEST_STEP:
        raise SamplerError(
            "The step size has collapsed: no trajectory is accepted. The log-posterior or its gradient "
            "is probably not finite; check any layer of your own."
        )
    return step_size


def curvature(log_density: LogDensity, position: Tensor) -> Tensor:
    """The Hessian of −ln p with each eigenvalue made positive and at least 1, the curvature of a unit prior."""
    hessian = torch.autograd.functional.hessian(log_density, position).nan_to_num(0, 0, 0)
    values, vectors = torch.linalg.eigh((hessian + hessian.T) / 2)
    return vectors * values.abs().clamp(min=1) @ vectors.T


def whitening(metric: Tensor) -> Tensor:
    """A with A Aᵀ = metric⁻¹: unit mass in z is that metric in θ = θ₀ + A z."""
    values, vectors = torch.linalg.eigh(metric)
    return vectors * values.rsqrt() @ vectors.T
