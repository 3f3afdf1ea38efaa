"""Galaxy bias: a positive quadratic form in the density on two scales (eq. 3–7)."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from torchborg.errors import require

# A linear bias near 2. No column of L is zero, because the gradient in it would then vanish.
START = (0.8, 0.2, 0, 0, 0.05, 0.1, 0, 0, 0.1, 0, 0, 0, 0, 0.05)


class QuadraticBias(nn.Module):
    """The density contrast on a grid to the galaxy density Δᵀ Q Δ, with Q = L Lᵀ (eq. 3).

    Δ = (1, δ, δ², δ₂, δ₂²), where δ₂ averages aligned blocks of 2×2×2 voxels. The result has no
    unit: L₀₀ = 1 leaves the mean density to the likelihood.

    Args:
        cholesky: The 5×5 matrix L, or the 14 entries of its lower triangle after L₀₀, row by row.
    """

    reach = 2  # a voxel's result depends only on its aligned block of this many voxels a side

    def __init__(self, cholesky: Tensor | ArrayLike = START) -> None:
        super().__init__()
        entries = torch.as_tensor(cholesky) * 1.0
        if entries.shape == (5, 5):
            require(entries[0, 0] == 1 and not entries.triu(1).any(), "L must be lower triangular with L₀₀ = 1.")
            entries = entries[tuple(torch.tril_indices(5, 5))][1:]
        require(entries.shape == (14,), f"cholesky must be 5×5 or 14 numbers, not {tuple(entries.shape)}.")
        self.cholesky = nn.Parameter(entries.detach())

    @property
    def L(self) -> Tensor:
        triangle = torch.tril_indices(5, 5, device=self.cholesky.device)
        entries = nn.functional.pad(self.cholesky, (1, 0), value=1)
        return entries.new_zeros(5, 5).index_put(tuple(triangle), entries)

    @property
    def Q(self) -> Tensor:
        return self.L @ self.L.T

    def forward(self, delta: Tensor) -> Tensor:
        require(
            delta.ndim == 3 and not any(n % 2 for n in delta.shape),
            f"The bias needs a grid with three even sides, not {tuple(delta.shape)}.",
        )
        coarse = block_average(delta)
        features = torch.stack([torch.ones_like(delta), delta, delta * delta, coarse, coarse * coarse])
        projected = self.L.T.to(delta) @ features.view(5, -1)
        return (projected * projected).sum(0).view(delta.shape)

    def log_prior(self) -> Tensor:
        """Each entry of L is a unit Gaussian."""
        return -0.5 * self.cholesky.double().square().sum()

    def summary(self) -> dict[str, Tensor]:
        """Q, and the 12 coefficients that the data can tell apart; docs/model.md lists them."""
        q = self.Q
        coefficients = [
            *(2 * q[0, 1], 2 * q[0, 2] + q[1, 1], 2 * q[1, 2], q[2, 2]),
            *(2 * q[0, 3], 2 * q[0, 4] + q[3, 3], 2 * q[3, 4], q[4, 4]),
            *(2 * q[1, 3], 2 * q[2, 3], 2 * q[1, 4], 2 * q[2, 4]),
        ]
        return {"Q": q, "bias_coefficients": torch.stack(coefficients)}


def block_average(delta: Tensor) -> Tensor:
    """δ₂ of eq. 6–7: each voxel takes the mean of its aligned 2×2×2 block."""
    n_x, n_y, n_z = delta.shape
    columns = delta.reshape(n_x // 2, 2, n_y // 2, 2, n_z).sum((1, 3), keepdim=True)
    means = (columns + columns.unflatten(-1, (-1, 2)).flip(-1).flatten(-2)) / 8
    return means.expand(-1, 2, -1, 2, -1).reshape(delta.shape)
