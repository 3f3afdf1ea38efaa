"""What every kernel takes and returns."""

from collections.abc import Callable
from typing import Any, NamedTuple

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


class HalfSquare(torch.autograd.Function):
    """½ Σ x², summed in float64. Its gradient takes a single pass over x."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return 0.5 * (x * x).sum(dtype=torch.float64)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> Tensor:
        return ctx.saved_tensors[0] * cotangent


half_square = HalfSquare.apply
