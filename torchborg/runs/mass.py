"""The mass of the white noise in a trajectory."""

import numpy as np
import torch
from torch import Tensor

from torchborg.kernels.backend import backend_for
from torchborg.kernels.filter import Filter
from torchborg.runs.posterior import Posterior

BIAS_SQUARED = 4.0  # a typical one; the mass sets only the chain's speed, never its distribution


class FourierMass:
    """M(k) ∝ 1 + n̄ b² P(k) W²(k), the curvature of the posterior inside the survey, with W the voxel's window.

    Large scales are stiff because they move all the small structure, and slow because that structure
    must follow them. Heavy large scales and light small ones help with both. Below the peak of P,
    the mass keeps its value there. It is scaled so that particles move as fast as under unit mass.
    """

    def __init__(self, posterior: Posterior) -> None:
        survey, box = posterior.survey, posterior.survey.box
        k, power = box.wavenumbers(), posterior.linear.amplitude.numpy() ** 2  # P per voxel volume
        galaxies_per_voxel = survey.on_grid("counts").sum() / survey.observed.sum()
        window = np.exp(-sum((k_i * cell) ** 2 for k_i, cell in zip(box.wavevectors(), box.cell, strict=True)) / 6)
        envelope = np.where(k < k.flat[power.argmax()], power.max(), power)
        mass = 1 + galaxies_per_voxel * BIAS_SQUARED * envelope * window
        displacement = np.divide(power, k**2, out=np.zeros_like(k), where=k > 0)
        self.box, self.mass = box, mass * np.average(1 / mass, weights=displacement)
        self.filters: dict[float, Tensor] = {}

    def __call__(self, vector: Tensor, exponent: float) -> Tensor:
        """M to a power, times a vector that starts with the field. The entries after it have unit mass."""
        if exponent not in self.filters:
            self.filters[exponent] = vector.new_tensor(self.mass**exponent / self.box.n_voxels)
        field, rest = vector[: self.box.n_voxels].view(self.box.shape), vector[self.box.n_voxels :]
        return torch.cat([Filter.apply(field, self.filters[exponent], backend_for(field)).flatten(), rest])
