"""Tuning in warm-up: step sizes from acceptance, and metrics from curvature."""

import math

import torch
from torch import Tensor

from torchborg.sampling.kernel import SamplerError
from torchborg.sampling.target import LogDensity

MOST_REJECTIONS = 20  # in a row


def tuned_step(step_size: float, acceptance: float, target: float, gain: float) -> float:
    """A Robbins–Monro update of ln(step)."""
    return step_size * math.exp(0.5 * gain * (acceptance - target))


def count_rejections(count: int, moved: bool) -> int:
    """The rejections in a row after one more trajectory. A frozen chain is an error, never a result."""
    if not moved and count + 1 >= MOST_REJECTIONS:
        raise SamplerError(
            f"The chain is stuck: {MOST_REJECTIONS} trajectories in a row were rejected. If you use a layer of your "
            "own, check its gradient. Otherwise start a new run with a longer warmup or a smaller sampler.step_size."
        )
    return 0 if moved else count + 1


def curvature(log_density: LogDensity, position: Tensor, cusped: Tensor | bool = False) -> Tensor:
    """The Hessian of −ln p with each eigenvalue made positive and at least 1, the curvature of a unit prior.

    The Hessian misses a cusp, which is stiff all the same. On a smooth density the squared slope equals
    the curvature on average, so for the `cusped` coordinates any clear excess is added.
    """
    slope = torch.autograd.functional.jacobian(log_density, position).nan_to_num(0, 0, 0)
    hessian = torch.autograd.functional.hessian(log_density, position).nan_to_num(0, 0, 0)
    metric = as_metric(hessian)
    return metric + torch.diag((slope**2 - 2 * metric.diag()).clamp(min=0) * cusped)


def as_metric(hessian: Tensor) -> Tensor:
    values, vectors = torch.linalg.eigh((hessian + hessian.T) / 2)
    return vectors * values.abs().clamp(min=1) @ vectors.T


def whitening(metric: Tensor) -> Tensor:
    """A with A Aᵀ = metric⁻¹: unit mass in z is that metric in θ = θ₀ + A z."""
    values, vectors = torch.linalg.eigh(metric)
    return vectors * values.rsqrt() @ vectors.T
