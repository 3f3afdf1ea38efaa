"""Multiplication in Fourier space by a real, even filter, which is its own adjoint."""

from typing import Any

import torch
from torch import Tensor

from torchborg.kernels.backend import Backend


class Filter(torch.autograd.Function):
    """irfftn(weights · rfftn(field)), with neither transform normalised."""

    @staticmethod
    def forward(ctx: Any, field: Tensor, weights: Tensor, backend: Backend) -> Tensor:
        ctx.weights, ctx.backend = weights, backend
        spectrum = backend.rfftn(backend.view(field))
        spectrum *= backend.view(weights)
        return torch.as_tensor(backend.irfftn(spectrum, field.shape))

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None, None]:
        return Filter.apply(cotangent, ctx.weights, ctx.backend), None, None
