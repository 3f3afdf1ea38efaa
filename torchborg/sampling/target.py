"""What every kernel takes and returns."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

LogDensity = Callable[[Tensor], Tensor]  # a flat position to a float64 scalar


class Transition(NamedTuple):
    """What one step of a kernel did. A trajectory that met NaN has an infinite energy error."""

    position: Tensor
    acceptance: float
    energy_error: float
    gradients: int


class SamplerError(RuntimeError):
    """The chain cannot go on."""


def value_and_gradient(log_density: LogDensity, position: Tensor) -> tuple[Tensor, Tensor]:
    with torch.enable_grad():
        position = position.detach().requires_grad_()
        value = log_density(position)
        return value.detach(), torch.autograd.grad(value, position)[0]


def half_square(x: Tensor) -> Tensor:
    """½ Σ x², summed in float64."""
    return 0.5 * (x * x).sum(dtype=torch.float64)
