"""The coordinates in which a chain moves, and their mass."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import chdtri
from torch import Tensor

from torchborg.kernels.modes import from_modes, to_modes
from torchborg.runs.graphs import TracerDensity
from torchborg.runs.posterior import Posterior
from torchborg.sampling.target import half_square

BIAS_SQUARED = 4.0  # a typical one; the mass sets only the chain's speed, never its distribution
BULK_FLOWS = 0.006  # h/Mpc, below which a mode's mass follows the displacement that it makes
HOT_BLOCK, FALSE_ALARMS = 4, 1e-5  # voxels a side; and the chance that a sound momentum seems to have a hot spot


@dataclass(frozen=True)
class Coordinates:
    """The posterior as a sampler's `Target`. A position holds the white noise's Fourier modes, then the parameters.

    In Fourier space the mass is diagonal, and a gradient needs no whole-box FFT.

    Attributes:
        tracers: The log-density of each, given its part of the density and its vector.
        scale: M^(−1/2) for each entry of a position, from `inverse_root_mass`.
        origins: A vector of parameters for each tracer; the position holds offsets from them.
        whitenings: For each tracer, the matrix that takes an offset to a change in its vector.
        geometry: The same origin and whitening for the coordinates of the posterior's `geometry`, which come last.
        softening: Of the gradient, in Mpc/h; see `Gravity.forward`.
    """

    posterior: Posterior
    tracers: list[TracerDensity]
    scale: Tensor
    origins: Tensor
    whitenings: Tensor
    softening: float = 0.0
    geometry: tuple[Tensor, Tensor] | None = None

    @property
    def informed(self) -> int:
        return self.posterior.n_observed

    @property
    def n_parameters(self) -> int:
        return self.origins.numel() + (len(self.geometry[0]) if self.geometry else 0)

    def pack(self, field: Tensor, offsets: Tensor | None = None) -> Tensor:
        rest = field.new_zeros(self.n_parameters) if offsets is None else offsets.flatten()
        return torch.cat([torch.view_as_real(to_modes(field)).flatten(), rest])

    def unpack(self, position: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """The white noise, the tracers' vectors, and the geometry's coordinates."""
        modes, offsets = self._split(position)
        return from_modes(modes, self.posterior.survey.box.shape), self._vectors(offsets), self._geometry(offsets)

    def noise(self, generator: torch.Generator) -> Tensor:
        """Drawn in real space, because the modes on two planes are each other's conjugates."""
        shapes = (self.posterior.survey.box.shape, (self.n_parameters,))
        return self.pack(*(self.scale.new_empty(shape).normal_(generator=generator) for shape in shapes))

    def has_hot_spot(self, momentum: Tensor) -> bool:
        """Whether the kinetic energy of a block of voxels, or of a tracer's parameters, is past its χ² limit."""
        modes, offsets = self._split(momentum)
        squares = from_modes(modes, self.posterior.survey.box.shape).square_()
        blocks = torch.nn.functional.avg_pool3d(squares[None], HOT_BLOCK, ceil_mode=True, divisor_override=1)
        tracers, rest = offsets.square().tensor_split([self.origins.numel()])
        by_tracer = tracers.view(self.origins.shape).sum(1)
        sums = ((blocks, HOT_BLOCK**3), (by_tracer, self.origins.shape[1]), (rest.sum(), len(rest)))
        return any(own.max() > chdtri(terms, FALSE_ALARMS / own.numel()) for own, terms in sums if terms)

    def __call__(self, position: Tensor) -> tuple[Tensor, Tensor]:
        """The prior's gradient is added by hand, which takes one pass over the field where autograd takes four."""
        gradient, model = torch.empty_like(position), self.posterior
        with torch.enable_grad():
            modes, offsets = (part.requires_grad_() for part in self._split(position.detach()))
            geometry, vectors = self._geometry(offsets), self._vectors(offsets).unbind()
            parts = model.parts(modes, self.softening, model.cosmology(geometry))
            terms = [self.tracers[i](parts[i], vectors[i]) for i in model.own_tracers]
            if model.geometry and geometry is not None and 0 in model.own_tracers:
                terms.append(model.geometry.log_prior(geometry))
            value = torch.stack(terms or [0 * parts[0].double().sum()]).sum()  # every rank must join the backward pass
            pulls = torch.autograd.grad(value, (modes, offsets), materialize_grads=True)
        modes, (on_modes, on_offsets) = modes.detach(), self._split(gradient)
        torch.sub(
            *map(torch.view_as_real, (pulls[0], modes)), alpha=int(model.team.leads), out=torch.view_as_real(on_modes)
        )
        on_offsets.copy_(pulls[1])
        return model.team.add_up(value.detach()) - half_square(torch.view_as_real(modes)), model.team.add_up(gradient)

    def _split(self, position: Tensor) -> tuple[Tensor, Tensor]:
        n_x, n_y, _ = self.posterior.survey.box.shape
        pairs, offsets = position.split([len(position) - self.n_parameters, self.n_parameters])
        return torch.view_as_complex(pairs.view(n_x, n_y, -1, 2)), offsets

    def _vectors(self, offsets: Tensor) -> Tensor:
        own = offsets[: self.origins.numel()].view(self.origins.shape)
        return self.origins + (self.whitenings @ own.double()[..., None])[..., 0]

    def _geometry(self, offsets: Tensor) -> Tensor | None:
        if not self.geometry:
            return None
        return self.geometry[0] + self.geometry[1] @ offsets[self.origins.numel() :].double()


def inverse_root_mass(posterior: Posterior) -> Tensor:
    """M^(−1/2), where M(k) ∝ 1 + n̄ b² P(k) W²(k) is the curvature inside the survey and W the voxel's window.

    Large scales are stiff because they move all the small structure, and slow because that structure
    must follow them. Heavy large scales and light small ones help with both. Below the peak of P,
    the mass keeps its value there. Bulk flows shift a whole survey, and would set the step of a large
    one, so their mass rises again as P / k². It is scaled so that particles move as fast as under unit
    mass. The parameters' offsets have unit mass.
    """
    survey, box = posterior.survey, posterior.survey.box
    k, power = box.wavenumbers(), posterior.linear.amplitude.numpy() ** 2  # P per voxel volume
    galaxies_per_voxel = survey.on_grid("counts").sum() / survey.observed.sum()
    window = np.exp(-sum((k_i * cell) ** 2 for k_i, cell in zip(box.wavevectors(), box.cell, strict=True)) / 6)
    envelope = np.where(k < k.flat[power.argmax()], power.max(), power)
    mass = 1 + galaxies_per_voxel * BIAS_SQUARED * envelope * window
    displacement = np.divide(power, k**2, out=np.zeros_like(k), where=k > 0)
    mass *= (displacement / displacement[k >= min(BULK_FLOWS, k.max())].max()).clip(1)
    scale = (mass * np.average(1 / mass, weights=displacement)) ** -0.5
    parameters = posterior.starting_vectors.numel() + (len(posterior.geometry.names) if posterior.geometry else 0)
    entries = np.concatenate([scale.repeat(2), np.ones(parameters)])
    return torch.tensor(entries, dtype=posterior.dtype, device=posterior.device)
