"""The numbers that are traced at every sample."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchborg.runs.posterior import Posterior
from torchborg.runs.spectra import Bands

LINEAR_SCALES = 0.05  # h/Mpc: the linear bias is measured below this
PROBES = 256  # observed voxels whose density is traced, for their effective sample size


class Measurer:
    """Measures a sample: its fields, and a vector of parameters for each tracer, which it leaves loaded."""

    def __init__(self, posterior: Posterior) -> None:
        survey, device = posterior.survey, posterior.tracers[0].response.device
        observed, k = survey.observed, survey.box.wavenumbers()
        self.tracers = posterior.tracers
        self.bands = Bands(survey.box, torch.tensor(observed, device=device))
        self.large_scales = torch.tensor((k > 0) & (k < max(LINEAR_SCALES, 1.01 * k[k > 0].min())), device=device)
        self.probes = torch.tensor(np.random.default_rng(0).choice(np.flatnonzero(observed), PROBES), device=device)

    @torch.no_grad()
    def __call__(self, fields: dict[str, Tensor], vectors: Iterable[Tensor]) -> dict[str, NDArray]:
        """Quantities of the sub-catalogues have those as their first axis."""
        density = fields["density"]
        smooth = torch.fft.irfftn(torch.fft.rfftn(density) * self.large_scales, s=density.shape)
        rows = []
        for tracer, vector in zip(self.tracers, vectors, strict=True):
            tracer.load(vector)
            part, voxels = tracer.gather(density), tracer.read.flatten()[tracer.place]
            bias = linear_bias(tracer.galaxy_density(part), density.take(voxels), smooth.take(voxels))
            likelihood = tracer.likelihood(tracer.intensity(part))
            rows.append({"log_likelihood": likelihood, "linear_bias": bias, **tracer.summary()})
        measured = {name: torch.stack([row[name] for row in rows]) for name in rows[0]}
        measured |= {
            "power": self.bands.power(fields["white_noise"]),
            "voxel_density": density.take(self.probes),
        }
        return {name: value.cpu().numpy() for name, value in measured.items()}


def linear_bias(galaxies: Tensor, delta: Tensor, smooth: Tensor) -> Tensor:
    """P(λ/λ̄, δ) / P(δ, δ) on large scales, as sums over some voxels; `smooth` is δ on those scales alone."""
    galaxies, smooth = galaxies.double(), smooth.double() - smooth.double().mean()
    return (galaxies / galaxies.mean()) @ smooth / (delta.double() @ smooth)
