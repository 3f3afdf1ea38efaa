"""Likelihoods of galaxy counts, given the expected intensity λ in the same voxels.

Each takes `counts` and `patch` of any one shape, over voxels where λ > 0, and returns ln P in
float64 without the terms that depend on the counts alone.
"""

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from torchborg.errors import require


class CountLikelihood(nn.Module):
    """Holds the counts as lists of the occupied voxels, and the patch of every voxel."""

    occupied: Tensor
    counts: Tensor
    patch: Tensor
    totals: Tensor

    def __init__(self, counts: Tensor | NDArray, patch: Tensor | NDArray | None = None) -> None:
        super().__init__()
        counts = torch.as_tensor(counts) * 1.0
        patch = torch.zeros_like(counts) if patch is None else torch.as_tensor(patch, device=counts.device)
        require(counts.shape == patch.shape, "counts and patch must have one shape.")
        require(counts.isfinite().all() and (counts >= 0).all(), "Counts must be finite and not negative.")
        self.shape = counts.shape
        counts = counts.flatten()
        labels, index = patch.flatten().unique(return_inverse=True)
        self.register_buffer("occupied", counts.nonzero()[:, 0])
        self.register_buffer("counts", counts[self.occupied])
        self.register_buffer("patch", index)
        self.register_buffer("totals", counts.new_zeros(len(labels)).index_add(0, index, counts))

    def flat(self, intensity: Tensor) -> Tensor:
        require(
            intensity.shape == self.shape,
            f"The intensity has shape {tuple(intensity.shape)}; the counts have {tuple(self.shape)}.",
        )
        return intensity.flatten()

    def patch_sums(self, intensity: Tensor) -> Tensor:
        """Σ λ over each patch, in float64."""
        return self.totals.new_zeros(len(self.totals), dtype=torch.float64).index_add(0, self.patch, intensity.double())

    def counts_times_log(self, intensity: Tensor) -> Tensor:
        """Σ N ln λ."""
        return (self.counts * intensity.index_select(0, self.occupied).log()).sum(dtype=torch.float64)

    def extra_repr(self) -> str:
        return f"galaxies={self.counts.sum():.0f}, voxels={len(self.patch)}, patches={len(self.totals)}"


class Poisson(CountLikelihood):
    """N ~ Poisson(n̄ λ), with one mean density n̄ and a flat prior on its logarithm. Patches play no part."""

    def __init__(self, counts: Tensor | NDArray, patch: Tensor | NDArray | None = None) -> None:
        super().__init__(counts)
        self.log_mean_density = nn.Parameter(self.counts.new_zeros(()))

    def forward(self, intensity: Tensor) -> Tensor:
        intensity, log_mean = self.flat(intensity), self.log_mean_density.double()
        expected = log_mean.exp() * intensity.sum(dtype=torch.float64)
        return self.counts_times_log(intensity) + self.totals.sum() * log_mean - expected

    def summary(self) -> dict[str, Tensor]:
        return {"mean_density": self.log_mean_density.exp()}


class RobustPoisson(CountLikelihood):
    """Poisson counts with each patch's amplitude marginalised: ln P = Σᵢ Nᵢ ln(λᵢ / Σ_patch λ) (eq. 10)."""

    def forward(self, intensity: Tensor) -> Tensor:
        intensity = self.flat(intensity)
        return self.counts_times_log(intensity) - (self.totals * self.patch_sums(intensity).log()).sum()


class Overdispersed(CountLikelihood):
    """Eq. 10 for counts whose variance is (1 + d) times their mean, where d = 1/κ is the dispersion.

    Within a patch of N galaxies the counts are Dirichlet-multinomial, with concentrations μᵢ / d
    and μᵢ = N λᵢ / Σλ. With the rising product (x)ₙ = x (x + d) … (x + (n − 1) d),

        ln P = Σ_voxels ln (μᵢ)_Nᵢ − Σ_patches ln (N)_N,

    which is eq. 10 at d = 0. The parameter is d with either sign, so that its unit Gaussian prior
    is the half-normal on d, and a sampler meets no wall at Poisson counts.
    """

    def __init__(
        self, counts: Tensor | NDArray, patch: Tensor | NDArray | None = None, dispersion: float = 0.3
    ) -> None:
        super().__init__(counts, patch)
        require(0 <= dispersion < torch.inf, f"The dispersion must be 0 or more, not {dispersion}.")
        self.signed_dispersion = nn.Parameter(self.counts.new_tensor(dispersion))
        self.voxel_product = LogRisingProduct(self.counts)
        self.patch_product = LogRisingProduct(self.totals)

    @property
    def dispersion(self) -> Tensor:
        return self.signed_dispersion.abs()

    def forward(self, intensity: Tensor) -> Tensor:
        intensity, d = self.flat(intensity), self.dispersion
        scale = (self.totals / self.patch_sums(intensity)).to(intensity)
        expected = (intensity * scale.index_select(0, self.patch)).index_select(0, self.occupied)
        return self.voxel_product(expected, d) - self.patch_product(self.totals.to(intensity), d)

    def log_prior(self) -> Tensor:
        return -0.5 * self.signed_dispersion.double().square()

    def summary(self) -> dict[str, Tensor]:
        return {"dispersion": self.dispersion}


class LogRisingProduct(nn.Module):
    """Σᵢ ln[dⁿ Γ(xᵢ/d + n) / Γ(xᵢ/d)] for fixed counts n = nᵢ.

    A whole count is one logarithm a galaxy, which is quick and stays exact as d → 0. Only the
    fractions of weighted counts need the gamma function.
    """

    owner: Tensor
    rank: Tensor
    broken: Tensor
    whole: Tensor
    fraction: Tensor

    def __init__(self, counts: Tensor) -> None:
        super().__init__()
        whole = counts.long()
        owner = torch.repeat_interleave(whole)
        rank = torch.arange(len(owner), device=counts.device) - (whole.cumsum(0) - whole)[owner]
        broken = counts.frac().nonzero()[:, 0]
        self.register_buffer("owner", owner)
        self.register_buffer("rank", rank.to(counts))
        self.register_buffer("broken", broken)
        self.register_buffer("whole", whole[broken])
        self.register_buffer("fraction", counts.frac()[broken])

    def forward(self, x: Tensor, d: Tensor) -> Tensor:
        total = (x.index_select(0, self.owner) + d * self.rank).log().sum(dtype=torch.float64)
        if len(self.broken):
            d = d.double().clamp(min=1e-6)  # below this the gamma functions cancel to rounding
            start = x.index_select(0, self.broken).double() / d + self.whole
            total = total + (self.fraction * d.log() + (start + self.fraction).lgamma() - start.lgamma()).sum()
        return total
