"""The second-order displacement Ψ₂, whose divergence is S = Σ_{i<j} (∂ᵢΨᵢ ∂ⱼΨⱼ − ∂ᵢΨⱼ ∂ⱼΨᵢ)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from torchborg.box import Box
from torchborg.kernels.backend import Array, Backend
from torchborg.kernels.displacement import Displacement, Orders, WholeDisplacement
from torchborg.kernels.modes import to_modes

STRAIN: Orders = ((2, 0, 0), (0, 2, 0), (0, 0, 2), (1, 1, 0), (1, 0, 1), (0, 1, 1))


class SecondOrder:
    """The modes of δ to Ψ₂ on some slabs of a lattice, with every mode that the lattice can hold.

    A product doubles the highest frequency. S is formed on a grid that is fine enough for none of it to alias into
    those modes: 3/2 times the input's for a lattice like it, and twice for any finer one.
    """

    def __init__(self, box: Box, lattice: tuple[int, ...], amplitude: np.ndarray, like: Tensor, slabs: range) -> None:
        shape = tuple(n + (min(m, 2 * n) + 1) // 2 for n, m in zip(box.shape, lattice, strict=True))
        self.strain = Displacement(box, shape, amplitude, like, orders=STRAIN)
        self.transform = Displacement(Box(shape, box.size), lattice, -np.ones(1), like, slabs)

    def __call__(self, modes: Tensor, backend: Backend) -> Tensor:
        return WholeDisplacement.apply(to_modes(Source.apply(modes, self.strain, backend)), self.transform, backend)


class Source(torch.autograd.Function):
    """The modes of δ to S."""

    @staticmethod
    def forward(ctx: Any, modes: Tensor, transform: Displacement, backend: Backend) -> Tensor:
        like = backend.view(modes.real)
        strain, source = (transform.arena.empty(shape, like) for shape in (transform.field_shape, transform.lattice))

        def multiply_out(batch: slice) -> None:
            (xx, yy, zz, *shears), total = strain[batch].swapaxes(0, 1), source[batch]
            term = xx + yy
            backend.multiply(term, zz, out=total)
            total += backend.multiply(xx, yy, out=term)
            for shear in shears:
                total -= backend.multiply(shear, shear, out=term)

        transform.fill(backend, backend.view(modes), strain, multiply_out)
        ctx.transform, ctx.backend = transform, backend
        ctx.save_for_backward(torch.as_tensor(strain))
        return torch.as_tensor(source)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None, None]:
        backend = ctx.backend
        strain, on_source = backend.view(ctx.saved_tensors[0]), backend.view(cotangent)

        def pull(batch: slice) -> Array:
            own, weight = strain[batch], on_source[batch][:, None]
            result = backend.empty(own.shape, own)
            backend.multiply(own[:, 3:], -2 * weight, out=result[:, 3:])
            backend.multiply(own[:, :3].sum(1)[:, None] - own[:, :3], weight, out=result[:, :3])
            return result

        return torch.as_tensor(ctx.transform.fill_adjoint(backend, pull)), None, None
