"""Gravity in a trial cosmology, seen on the fixed grid of a fiducial one (Ramanah et al. 2019)."""

import copy
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.polynomial.chebyshev import chebpts1
from numpy.typing import NDArray
from torch import Tensor, nn

from torchborg.box import Box
from torchborg.cosmology import Cosmology
from torchborg.errors import require
from torchborg.kernels.backend import backend_for
from torchborg.kernels.lpt import FusedLPT
from torchborg.kernels.modes import from_modes, to_modes
from torchborg.kernels.warp import FLOW, INVERSE, SHIFT, STRETCH, warp_table
from torchborg.nn.lpt import LPT

TERMS = (18, 7)  # of the polynomials in Ω_m and w₀ that stand for all that depends on them
POINTS, WAVENUMBERS = 1000, 2048
Number = float | Tensor


class AlcockPaczynski(nn.Module):
    """White noise, Ω_m and w₀ to the final density contrast on the grid where the galaxies were counted.

    Particles move in the trial cosmology's comoving space. Each is then put where the fiducial cosmology would put its
    redshift, with a mass that undoes the change of volume: a selection that was estimated from the galaxies holds that
    already. The white noise lives on the grid stretched to fit the trial space, which `trial_box` gives.

    Args:
        gravity: First-order LPT on the light cone, in the fiducial cosmology, without a region.
        footprint: A boolean grid of where the data are.
        omega_m, w0: The lowest and highest values that will be tried.
        geometry_only: Whether the spectrum, and the growth at each redshift, stay the fiducial ones.
        power: With `geometry_only`, a P(k) to take the place of the fiducial cosmology's.
    """

    def __init__(
        self,
        gravity: LPT,
        footprint: Tensor | NDArray,
        omega_m: Sequence[float],
        w0: Sequence[float],
        geometry_only: bool = False,
        power: Callable[[NDArray], NDArray] | None = None,
    ) -> None:
        super().__init__()
        require(
            type(gravity) is LPT and gravity.order == 1 and gravity.lightcone and gravity.region is None,
            "The Alcock–Paczyński layer needs first-order LPT on the light cone, without a region.",
        )
        require(geometry_only or power is None, "A power table cannot follow omega_m: it needs geometry_only.")
        for name, ends in (("omega_m", omega_m), ("w0", w0)):
            require(
                np.shape(ends) == (2,) and ends[0] < ends[1], f"The range of {name} is [lowest, highest], not {ends}."
            )
        self.gravity, self.box, self.geometry_only = gravity, gravity.box, geometry_only
        self.ranges, fiducial = np.array([omega_m, w0], float), gravity.cosmology
        self.box.check_field(footprint.shape, "footprint")
        for ends in self.ranges.T:
            self.trial_cosmology(*ends)  # refuses one that is out of bounds
        voxels = np.flatnonzero(torch.as_tensor(footprint).cpu())
        require(len(voxels), "The footprint is empty.")
        random = np.random.default_rng(0)
        points = self.box.centres(random.choice(voxels, POINTS)) + (random.random((POINTS, 3)) - 0.5) * self.box.cell
        a = fiducial.scale_factor(np.linalg.norm(points, axis=1))

        def factors(cosmology: Cosmology) -> NDArray:
            return cosmology.growth(a) * np.array([a**0, gravity.rsd * cosmology.growth_rate(a)])

        def table(trial: Cosmology, changes: NDArray) -> NDArray:
            return warp_table(self.box, fiducial, trial, points, changes, gravity.supersampling**-3)

        nodes, usual = [chebpts1(terms) for terms in TERMS], factors(fiducial)
        values = (ends.mean() + np.ptp(ends) / 2 * t for ends, t in zip(self.ranges, nodes, strict=True))
        trials = [self.trial_cosmology(*pair) for pair in itertools.product(*values)]
        tables = np.array([table(trial, (not geometry_only) * (factors(trial) - usual)) for trial in trials])
        k, stretches = self.box.wavenumbers(), tables[:, STRETCH]
        k = np.geomspace(0.98 * k[k > 0].min() / stretches.max(), 1.02 * k.max() / stretches.min(), WAVENUMBERS)
        spectra = [power or fiducial.power] * len(trials) if geometry_only else [trial.power for trial in trials]
        potentials = np.log([spectrum(k) / (k**4 * self.box.voxel_volume) for spectrum in spectra]) / 2
        vander = np.kron(*(np.vander(t, increasing=True) for t in nodes))

        self._log_k_squared = 2 * np.log(k[0]), 2 * np.log(k[1] / k[0])  # the first, and the step
        # Not buffers: they stay float64 whatever the layer is cast to.
        self._host = {
            "series": np.linalg.solve(vander, np.hstack([tables.reshape(len(trials), -1), potentials])),
            "usual_flow": table(fiducial, usual)[FLOW],
            "flow_row": np.eye(len(tables[0]))[:, [FLOW]],
        }
        self._copies: dict[torch.device, dict[str, Tensor]] = {}

    def forward(
        self, white_noise: Tensor, omega_m: Number, w0: Number, velocity_bias: Number = 1.0, softening: float = 0.0
    ) -> Tensor:
        """Differentiable in the noise and the three numbers. `velocity_bias` scales the shift into redshift space."""
        self.box.check_field(white_noise.shape, "white noise")
        for name, value, (low, high) in zip(("omega_m", "w0"), (omega_m, w0), self.ranges, strict=True):
            require(low <= value <= high, f"{name} = {value} is outside this layer's range, {low:g} to {high:g}.")
        return self.of_modes(to_modes(white_noise), omega_m, w0, velocity_bias, softening=softening)

    def of_modes(
        self, modes: Tensor, omega_m: Number, w0: Number, velocity_bias: Number = 1.0, *, softening: float = 0.0
    ) -> Tensor:
        """`forward` for noise that is already in Fourier space."""
        table, potential = self._at(omega_m, w0, modes.device)
        own, like = self._constants(modes.device), modes.real
        table = table + own["flow_row"] * ((velocity_bias - 1) * (table[FLOW] + own["usual_flow"]))
        # The lattice's transform divides by the grid's k².
        modes = self._filtered(modes, table[INVERSE], potential, torch.ones_like(table[INVERSE]))
        return FusedLPT.apply(modes, table, self.gravity.plan(like)[0], backend_for(like), float(softening))

    def linear(self, white_noise: Tensor, omega_m: Number, w0: Number) -> Tensor:
        """The linear density contrast at a = 1, on the `trial_box`."""
        table, potential = self._at(omega_m, w0, white_noise.device)
        modes = self._filtered(to_modes(white_noise), table[INVERSE], potential, table[INVERSE])
        return from_modes(modes, self.box.shape)

    def trial_box(self, omega_m: float, w0: float) -> Box:
        table = self._at(omega_m, w0, torch.device("cpu"))[0].numpy()
        return Box(
            self.box.shape,
            tuple(table[STRETCH] * self.box.size),
            tuple(table[STRETCH] * self.box.corner + table[SHIFT]),
        )

    def trial_cosmology(self, omega_m: float, w0: float) -> Cosmology:
        return replace(self.gravity.cosmology, omega_m=omega_m, w0=w0)

    def with_gravity(self, gravity: LPT) -> "AlcockPaczynski":
        """The same layer around a `share` of its gravity."""
        layer = copy.copy(self)
        layer._modules = {"gravity": gravity}
        return layer

    def extra_repr(self) -> str:
        return f"omega_m={self.ranges[0].tolist()}, w0={self.ranges[1].tolist()}, geometry_only={self.geometry_only}"

    def _at(self, omega_m: Number, w0: Number, device: torch.device) -> tuple[Tensor, Tensor]:
        """The warp's table; and ln[√(P / voxel volume) / k²], evenly in ln k², for the grid's voxel."""
        powers = []
        for value, ends, terms in zip((omega_m, w0), self.ranges, TERMS, strict=True):
            t = (torch.as_tensor(value, dtype=torch.float64, device=device) - ends.mean()) * (2 / np.ptp(ends))
            powers.append(t ** torch.arange(terms, device=device))
        values = torch.outer(*powers).flatten() @ self._constants(device)["series"]
        return values[:-WAVENUMBERS].view(-1, 3), values[-WAVENUMBERS:]

    def _filtered(self, modes: Tensor, inverse: Tensor, potential: Tensor, scales: Tensor) -> Tensor:
        """The potential's modes times |scales · k|², for the grid's k. A mode's sign along x and y does not matter."""
        own, like = self._constants(modes.device), modes.real

        def squared(scales: Tensor) -> Tensor:
            x, y, z = ((own[f"k_{axis}"] * scale).square().to(like) for axis, scale in zip("xyz", scales, strict=True))
            return x + y + z

        first, step = self._log_k_squared
        place = (squared(inverse).clamp(min=np.exp(first)).log() - first) / step
        below = place.detach().nan_to_num().long().clamp(0, WAVENUMBERS - 2)
        potential = (potential + inverse.log().sum() / 2).to(like)
        low, slope = (x.index_select(0, below.flatten()).view(below.shape) for x in (potential, potential.diff()))
        amplitude = (low + (place - below) * slope).exp() * squared(scales)
        amplitude = amplitude.index_select(1, own["fold_y"]).index_select(0, own["fold_x"])
        return modes * amplitude

    def _constants(self, device: torch.device) -> dict[str, Tensor]:
        if device not in self._copies:
            arrays = dict(self._host)
            for axis, k, n in zip("xyz", self.box.wavevectors(), self.box.shape, strict=True):
                arrays[f"k_{axis}"] = k.take(range(n // 2 + 1), "xyz".index(axis))
                arrays[f"fold_{axis}"] = np.minimum(np.arange(n), n - np.arange(n))
            with torch.inference_mode(False):
                self._copies[device] = {name: torch.tensor(array, device=device) for name, array in arrays.items()}
        return self._copies[device]
