"""The posterior of the initial conditions and the tracers' parameters: Figure 1 of the paper, assembled."""

import inspect
import pkgutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn

from torchborg.box import Box
from torchborg.cosmology import Cosmology
from torchborg.errors import InputError, require
from torchborg.kernels.modes import from_modes, to_modes
from torchborg.nn import LPT, PM, LinearField
from torchborg.power_table import read_power_table
from torchborg.runs.geometry import Geometry
from torchborg.runs.team import ALONE, Team
from torchborg.runs.tracer import Tracer
from torchborg.sampling.target import half_square
from torchborg.settings import Settings
from torchborg.survey.data import SubCatalogue, Survey

TRACER_OVERHEAD = 20_000  # voxels that cost as much as a tracer does without any
SIGMA8_TOLERANCE = 0.1  # a table further off than this has other units or another redshift


class Posterior(nn.Module):
    """White noise to the log-posterior in float64, up to a constant.

    Attributes:
        linear: White noise to the linear field.
        gravity: The linear field to the final density, on the whole box.
        observe: White noise to the final density, on the voxels that the tracers read.
        tracers: One for each sub-catalogue.
        geometry: With `ap.enabled`, it takes the place of those three, and its coordinates are sampled too.
        team: The ranks that share the work. Each moves its slabs of particles, and evaluates its `own_tracers`.
    """

    read: Tensor

    def __init__(self, settings: Settings, survey: Survey, team: Team = ALONE) -> None:
        super().__init__()
        box, cosmology = survey.box, cosmology_of(settings)
        self.survey, self.team, self.dtype = survey, team, getattr(torch, settings.dtype)
        self.n_observed = int(survey.observed.sum())
        self.linear = LinearField(box, linear_power(settings))
        self.gravity = build("gravity", settings.gravity, box, cosmology)
        require(
            not any(p.requires_grad for p in self.gravity.parameters()),
            "The gravity layer has free parameters, which are not sampled: fix them with requires_grad=False.",
        )
        tracers = [build_tracer(box, catalogue, settings.bias, settings.likelihood) for catalogue in survey.catalogues]
        self.tracers: Any = nn.ModuleList(tracers)
        region = torch.zeros(box.shape, dtype=torch.bool)
        for tracer in tracers:
            region.view(-1)[tracer.read] = True
        near = self.gravity
        self.geometry = None
        if settings.ap.enabled:
            table = linear_power(settings) if settings.power_table else None
            self.geometry = Geometry(near, survey.observed, asdict(settings.ap), table)
            self.geometry.require_room(survey.observed, self.dtype)
        elif "region" in inspect.signature(type(near)).parameters and not region.all():
            near = build("gravity", {**settings.gravity, "region": region}, box, cosmology)
        if team.size > 1:
            require(type(near) is LPT, f"ranks_per_chain cannot divide the gravity layer {type(near).__name__}.")
            self.gravity, near = (layer.share(team.index, team.size) for layer in (self.gravity, near))
            if self.geometry:
                self.geometry.layer = self.geometry.layer.with_gravity(near)
        self.observe = near.after(self.linear) if type(near) in (LPT, PM) else nn.Sequential(self.linear, near)
        self.own_tracers = team.own([TRACER_OVERHEAD + tracer.read.numel() for tracer in tracers])
        self.register_buffer("read", torch.cat([tracer.read.flatten() for tracer in tracers]))
        self.to(self.dtype)
        self.starting_vectors = torch.stack([tracer.vector() for tracer in tracers])

    @property
    def device(self) -> torch.device:
        return self.read.device

    def forward(
        self,
        white_noise: Tensor,
        vectors: Iterable[Tensor] | None = None,
        softening: float = 0.0,
        cosmology: Sequence[Any] = (),
    ) -> Tensor:
        """The tracers use their own parameters, unless each is given a vector of them.

        `softening` smooths the gradient and leaves the value exact; see `Gravity.forward`. With `ap.enabled`,
        `cosmology` is Ω_m, w₀ and perhaps the velocity bias; without it the model is the fiducial one.
        """
        self.survey.box.check_field(white_noise.shape, "white noise")
        require(self.geometry or not len(cosmology), "A trial cosmology needs ap.enabled=true.")
        pairs = zip(self.tracers, self.parts(to_modes(white_noise), softening, cosmology), strict=True)
        if vectors is None:
            return sum(tracer(part) for tracer, part in pairs) - half_square(white_noise)
        terms = (tracer.log_density(part, vector) for (tracer, part), vector in zip(pairs, vectors, strict=True))
        return sum(terms) - half_square(white_noise)

    def cosmology(self, coordinates: Tensor | None) -> Sequence[Tensor]:
        """The values of the geometry's parameters, if it has coordinates."""
        return self.geometry.values(coordinates) if self.geometry and coordinates is not None else ()

    def parts(self, modes: Tensor, softening: float, cosmology: Sequence[Any] = ()) -> list[Tensor]:
        """From the white noise's Fourier modes, the part of the final density that each tracer takes."""
        if self.geometry and len(cosmology):
            density = self.geometry.layer.of_modes(modes, *cosmology, softening=softening)
        elif isinstance(self.observe, LPT | PM):
            density = self.observe.of_modes(modes, softening)
        else:
            density = self.observe(from_modes(modes, self.survey.box.shape))
        # One gather for all, because the gradient of each would fill a whole grid.
        parts = self.team.total(density.flatten().index_select(0, self.read)).split(
            [t.read.numel() for t in self.tracers]
        )
        return [part.view(tracer.read.shape) for tracer, part in zip(self.tracers, parts, strict=True)]

    @torch.no_grad()
    def fields(self, white_noise: Tensor, cosmology: Sequence[Any] = ()) -> dict[str, Tensor]:
        """The fields of a sample, on the whole box."""
        if self.geometry and len(cosmology):
            initial = self.geometry.layer.linear(white_noise, *cosmology[:2])
            density = self.geometry.layer.of_modes(to_modes(white_noise), *cosmology)
        else:
            initial = self.linear(white_noise)
            density = self.gravity(initial)
        return {"white_noise": white_noise, "initial_density": initial, "density": self.team.add_up(density)}


def build_tracer(box: Box, catalogue: SubCatalogue, bias: dict[str, Any], likelihood: dict[str, Any]) -> Tracer:
    data = torch.tensor(catalogue.counts), torch.tensor(catalogue.patch)
    return Tracer(box, catalogue, build("bias", bias), build("likelihood", likelihood, *data))


def cosmology_of(settings: Settings) -> Cosmology:
    return Cosmology(**asdict(settings.cosmology))


def linear_power(settings: Settings) -> Callable:
    """The prior's P(k): the user's table, with its own amplitude, or Eisenstein & Hu."""
    if settings.power_table is None:
        return cosmology_of(settings).power
    table = read_power_table(settings.power_table)
    require(
        abs(table.sigma8 / settings.cosmology.sigma8 - 1) < SIGMA8_TOLERANCE,
        f"{table.source} has σ₈ = {table.sigma8:.3g}, but cosmology.sigma8 is {settings.cosmology.sigma8}. "
        "The table must hold the linear spectrum at z = 0, with P in (Mpc/h)³ and k in h/Mpc up to 0.5 or more.",
    )
    return table


def build(group: str, options: dict[str, Any], *arguments: Any) -> Any:
    """Call the `_target_` of a config group with its other options as keywords."""
    keywords = dict(options)
    target = keywords.pop("_target_", "")
    try:
        return pkgutil.resolve_name(target)(*arguments, **keywords)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"Cannot build the {group} {target}: {error}") from error
