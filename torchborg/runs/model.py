"""A stored run's model, built again to derive more from its samples."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import torchborg.nn
from torchborg.box import Box
from torchborg.cosmology import Cosmology
from torchborg.errors import InputError
from torchborg.kernels.simplex import sheet_of_slabs, simplex_in_cell
from torchborg.nn import LPT, PM, LinearField
from torchborg.power_table import PowerTable, read_power_table
from torchborg.runs.derived import Measure, StoredSample
from torchborg.runs.geometry import NAMES, Geometry
from torchborg.runs.header import Header
from torchborg.runs.inputs import checksum
from torchborg.runs.posterior import build, build_tracer
from torchborg.runs.tracer import Tracer

SHEET_FIELDS = ("velocity", "radial_velocity", "streams")
OURS = {f"torchborg.nn.{name}" for name in torchborg.nn.__all__}


class UnavailableError(InputError):
    """This run cannot give a result. A report says why, and goes on."""


def available(condition: object, reason: str) -> None:
    if not condition:
        raise UnavailableError(reason)


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A sample at one epoch, in real space. Each part is computed when it is first asked for."""

    gravity: Any
    initial_density: Tensor

    @cached_property
    def density(self) -> Tensor:
        return self.gravity(self.initial_density)

    @cached_property
    def particles(self) -> tuple[Tensor, Tensor]:
        """Positions in Mpc/h and peculiar velocities in km/s, each of shape (n, 3)."""
        return self.gravity.particles(self.initial_density)

    def __repr__(self) -> str:
        return f"Snapshot of {self.gravity}, with .density and .particles"


class Model:
    """Layers that are not torchborg's are imported only with `trust`, because that runs code which the run names."""

    def __init__(self, header: Header, trust: bool) -> None:
        self.header, self.trust, self.box = header, trust, header.survey.box
        self.cosmology = Cosmology(**header.settings["cosmology"])
        self._tested = False

    @cached_property
    def power(self) -> Any:
        """The prior's P(k)."""
        path, table = self.header.settings["power_table"], self.header.power_table
        if path is None:
            return self.cosmology.power
        if table is not None:
            return PowerTable(table[0], table[1], path)
        file = Path(path).expanduser()  # format version 1 does not hold the table
        if not file.is_file() or checksum(file) != self.header.checksums["power_table"]:
            raise UnavailableError(f"The run's power table is no longer at {path}.")
        return read_power_table(file)

    @cached_property
    def linear(self) -> LinearField:
        return LinearField(self.box, self.power)

    def gravity(self, **changes: Any) -> Any:
        """The run's gravity layer, with some of its options changed."""
        options, dtype = self._options("gravity"), getattr(torch, self.header.settings["dtype"])
        try:
            return build("gravity", options | changes, self.box, self.cosmology).to(dtype)
        except InputError as error:
            if options["_target_"] in OURS:  # it has every option, so a value is bad
                raise
            raise UnavailableError(
                f"This needs a gravity layer with the options {', '.join(changes)}. {error}"
            ) from error

    @property
    def space(self) -> str:
        """That of the stored density, as far as the settings tell."""
        options = self.header.settings["gravity"]
        rsd = options.get("rsd", True if options["_target_"] in OURS else None)
        return {True: "redshift space", False: "real space"}.get(rsd, "the space of the run's gravity layer")

    @cached_property
    def geometry(self) -> Geometry | None:
        settings = self.header.settings
        if not settings.get("ap", {}).get("enabled"):
            return None
        table = self.power if settings["power_table"] else None
        return Geometry(self.gravity(), self.header.survey.observed, settings["ap"], table)

    def trial(self, sample: StoredSample) -> tuple[float, ...]:
        """A sample's Ω_m and w₀, if they were sampled."""
        return tuple(float(sample.traced[name]) for name in NAMES[:2] if self.geometry)

    def initial_density(self, sample: StoredSample) -> Tensor:
        linear = self.geometry.layer.linear if self.geometry else self.linear
        return linear(sample.field("white_noise"), *self.trial(sample))

    def real_density(self) -> Measure:
        if geometry := self.geometry:
            return lambda own: {"real_density": geometry.layer(own.field("white_noise"), *self.trial(own), 0.0)}
        gravity = self.gravity(rsd=False)
        return lambda sample: {"real_density": gravity(self._initial_density(sample))}

    def tracers(self) -> list[Tracer]:
        bias, likelihood, dtype = self._options("bias"), self._options("likelihood"), self.header.settings["dtype"]
        return [
            build_tracer(self.box, c, bias, likelihood).to(getattr(torch, dtype)) for c in self.header.survey.catalogues
        ]

    def snapshot(self, white_noise: Tensor, a: float, trial: tuple[float, ...] = ()) -> Snapshot:
        gravity = self.gravity(lightcone=False, rsd=False, a=a)
        if not (self.geometry and trial):
            return Snapshot(gravity, self.linear(white_noise))
        layer = self.geometry.layer
        gravity.box = layer.trial_box(*trial)
        gravity.cosmology = self.cosmology if layer.geometry_only else layer.trial_cosmology(*trial)
        return Snapshot(gravity, layer.linear(white_noise, *trial))

    def velocities(self) -> Measure:
        """The measurement of SHEET_FIELDS."""
        gravity, outward = self._with_particles(), directions(self.box)

        def measure(sample: StoredSample) -> dict[str, Tensor]:
            initial = self._initial_density(sample)
            if type(gravity) in (LPT, PM):
                _, velocity, streams = sheet_of_slabs(self.box, gravity.particle_slabs(initial))
            else:
                _, velocity, streams = simplex_in_cell(self.box, *gravity.particles(initial))
            return dict(zip(SHEET_FIELDS, (velocity, (velocity * outward).sum(-1), streams), strict=True))

        return measure

    def particles(self) -> Callable[[StoredSample], tuple[Tensor, Tensor]]:
        """A function that gives a sample's real-space positions and velocities."""
        gravity = self._with_particles()
        return lambda sample: gravity.particles(self._initial_density(sample))

    def require_one_box(self) -> None:
        available(
            not self.geometry,
            "Each sample of this run has a box and cosmology of its own, so there are no velocities, masses or "
            "exports of single samples. In Python, use run.evolve.",
        )

    def _with_particles(self) -> Any:
        self.require_one_box()
        gravity = self.gravity()
        available(hasattr(gravity, "particles"), f"The gravity layer {type(gravity).__name__} has no `particles`.")
        return gravity

    def _initial_density(self, sample: StoredSample) -> Tensor:
        """With a test, once, that a gravity layer of the user's own is still the one that was sampled."""
        initial, target = self.linear(sample.field("white_noise")), self.header.settings["gravity"]["_target_"]
        if target not in OURS and not self._tested:
            same = torch.allclose(self.gravity()(initial), sample.field("density"), rtol=1e-3, atol=1e-3)
            available(same, f"The code of {target} has changed: it no longer gives the stored density.")
            self._tested = True
        return initial

    def _options(self, group: str) -> dict[str, Any]:
        options = self.header.settings[group]
        if not self.trust and options["_target_"] not in OURS:
            raise UnavailableError(
                f"This needs the run's own {group} layer, {options['_target_']}. To let torchborg import it, add "
                "trust=true to the command, or trust=True to open_run."
            )
        return options


def directions(box: Box) -> Tensor:
    """Unit vectors from the observer to each voxel: shape (*box.shape, 3)."""
    axes = torch.broadcast_tensors(*(torch.tensor(axis, dtype=torch.float32) for axis in box.axes()))
    return nn.functional.normalize(torch.stack(axes, -1), dim=-1)
