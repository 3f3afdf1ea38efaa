"""The parameters of the Alcock–Paczyński test, in the coordinates in which a chain moves them."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchborg.cosmology import HIGHEST_W
from torchborg.errors import require
from torchborg.nn import LPT, AlcockPaczynski
from torchborg.sampling.target import half_square

NAMES = ("omega_m", "w0", "velocity_bias")
LARGEST_HOLE = 0.5  # |δ| of a uniform universe, past which it is not the lattice's pattern but the box's edge


class Geometry(nn.Module):
    """The layer, with a flat prior on each of its parameters.

    A parameter is its range's quantile of a unit Gaussian, so the coordinates have no walls. That of Ω_m is counted
    from the line along which w₀ trades against it at a fixed distance, which makes the posterior's ridge straight.

    Args:
        options: The settings' `ap`, as a dict.
        power: The P(k) of a table, if there is one.
    """

    def __init__(self, gravity: Any, footprint: np.ndarray, options: dict[str, Any], power: Callable | None) -> None:
        super().__init__()
        require(type(gravity) is LPT, f"ap.enabled needs gravity=lpt, not {type(gravity).__name__}.")
        own = gravity.cosmology
        limits = ((1.01 * own.omega_b, 1), (max(-3, -3 - own.wa), HIGHEST_W - max(0, own.wa)), (0, 5))
        self.names = [name for name in NAMES if options[name] is not None]
        if not gravity.rsd:  # the velocity bias would have no effect
            self.names = self.names[:2]
        for name, (low, high) in zip(self.names, limits, strict=False):
            ends = options[name]
            require(
                len(ends) == 2 and low <= ends[0] < ends[1] <= high,
                f"ap.{name} must be [lowest, highest], within {low:.3g} to {high:.3g}; not {ends}.",
            )
        self.ranges = [options[name] for name in self.names]
        self.layer = AlcockPaczynski(
            gravity, footprint, options["omega_m"], options["w0"], options["geometry_only"], power
        )

        middle = torch.tensor(self.ranges[:2], dtype=torch.float64).mean(1).requires_grad_()
        distance = np.linalg.norm(gravity.box.centres(np.flatnonzero(footprint)), axis=1).mean()
        with torch.enable_grad():
            there = self.layer.trial_cosmology(*middle).distance(gravity.cosmology.scale_factor(distance))
            slopes = torch.autograd.grad(there, middle)[0].numpy() * np.ptp(self.ranges[:2], axis=1)
        self.shear = float(np.sqrt(2 * np.pi) * slopes[1] / slopes[0])

    def values(self, coordinates: Tensor) -> list[Tensor]:
        shares = torch.special.ndtr(self._gaussians(coordinates))
        return [low + (high - low) * share for (low, high), share in zip(self.ranges, shares, strict=True)]

    def log_prior(self, coordinates: Tensor) -> Tensor:
        return -half_square(self._gaussians(coordinates))

    def start(self, chain: int) -> Tensor:
        """Chains start in turn at the 16% and the 84% points of every range, so that they can be seen to meet."""
        gaussians = torch.full((len(self.names),), (-1.0) ** (chain + 1), dtype=torch.float64)
        return 2 * gaussians - self._gaussians(gaussians)

    def require_room(self, footprint: np.ndarray, dtype: torch.dtype) -> None:
        """The trial box only roughly fits the grid, and its edge must stay clear of the data."""
        smooth = torch.zeros(footprint.shape, dtype=dtype)
        for omega_m, w0 in itertools.product(*self.ranges[:2]):
            require(
                self.layer(smooth, omega_m, w0)[footprint].abs().max() < LARGEST_HOLE,
                f"At omega_m = {omega_m:g} and w0 = {w0:g}, the edge of the box reaches the survey. Use a larger "
                "padding or box, or a narrower ap.omega_m and ap.w0.",
            )

    def _gaussians(self, coordinates: Tensor) -> Tensor:
        first = coordinates[:1] - self.shear * (torch.special.ndtr(coordinates[1]) - 0.5)
        return torch.cat([first, coordinates[1:]])
