"""Galaxy bias as a power of the density, with or without a cut-off in voids (Neyrinck et al. 2014)."""

import math

import torch
from torch import Tensor, nn

from torchborg.errors import require

FLOOR = 0.01  # of the mean density: the particles may leave a voxel empty that holds a galaxy
LOG_WIDTH = 1.0  # of the log-normal priors
CUT_OFF, SHARPNESS = 0.1, 1.0  # the medians of the priors of ρ and ε
DEEPEST_CUT = 30.0  # e-folds, at which the cut levels off; float32 would round a deeper one to no galaxies at all


class PowerLawBias(nn.Module):
    """The density contrast to the galaxy density (1 + δ)^β. β has a log-normal prior around 1."""

    reach = 1

    def __init__(self, exponent: float = 1.0) -> None:
        super().__init__()
        self.log_exponent = _log_parameter("exponent", exponent)

    @property
    def exponent(self) -> Tensor:
        return self.log_exponent.exp()

    def forward(self, delta: Tensor) -> Tensor:
        return self.log_galaxies((delta * (1 - FLOOR)).log1p()).exp()

    def log_galaxies(self, log_density: Tensor) -> Tensor:
        return self.exponent * log_density

    def log_prior(self) -> Tensor:
        return _log_normal(self.log_exponent, 1.0)

    def summary(self) -> dict[str, Tensor]:
        return {"exponent": self.exponent}


class BrokenPowerLawBias(PowerLawBias):
    """(1 + δ)^β exp[−ρ (1 + δ)^−ε], with the `cut_off` ρ and its `sharpness` ε. Each has a log-normal prior."""

    def __init__(self, exponent: float = 1.0, cut_off: float = CUT_OFF, sharpness: float = SHARPNESS) -> None:
        super().__init__(exponent)
        self.log_cut_off = _log_parameter("cut_off", cut_off)
        self.log_sharpness = _log_parameter("sharpness", sharpness)

    def log_galaxies(self, log_density: Tensor) -> Tensor:
        cut = (self.log_cut_off - self.log_sharpness.exp() * log_density).clamp(max=DEEPEST_CUT).exp()
        return super().log_galaxies(log_density) - DEEPEST_CUT * (cut / DEEPEST_CUT).tanh()

    def log_prior(self) -> Tensor:
        return super().log_prior() + _log_normal(self.log_cut_off, CUT_OFF) + _log_normal(self.log_sharpness, SHARPNESS)

    def summary(self) -> dict[str, Tensor]:
        return super().summary() | {"cut_off": self.log_cut_off.exp(), "sharpness": self.log_sharpness.exp()}


def _log_parameter(name: str, value: float) -> nn.Parameter:
    require(0 < value < math.inf, f"The bias's {name} must be positive, not {value}.")
    return nn.Parameter(torch.tensor(math.log(value)))


def _log_normal(logarithm: Tensor, median: float) -> Tensor:
    return -0.5 * ((logarithm.double() - math.log(median)) / LOG_WIDTH) ** 2
