"""Dividing a catalogue into Galactic caps, each with its own radial selection and shells."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from torchborg.cosmology import Cosmology
from torchborg.errors import require
from torchborg.settings import MockSettings
from torchborg.survey.agreement import check_against_selection
from torchborg.survey.auto_veto import AutoVeto
from torchborg.survey.galaxies import Galaxies
from torchborg.survey.randoms import Z_STEP
from torchborg.survey.samples import Sample
from torchborg.survey.selection import Selection, estimate_selection, tabulate_selection, uniform_selection
from torchborg.survey.sky import SkyMap

FEWEST_GALAXIES = 100
SHELL_DEPTH, SHELL_GALAXIES = 200.0, 10_000  # Mpc/h, as in the paper; and enough to fix a shell's bias


@dataclass(frozen=True, eq=False)
class Cap:
    """One catalogue's part in one Galactic cap. A mock that has no catalogue has no galaxies."""

    name: str
    selection: Selection
    shells: int
    galaxies: Galaxies | None = None
    positions: NDArray | None = None
    veto: AutoVeto | None = None


def divide_into_caps(sample: Sample, mock: MockSettings, cosmology: Cosmology) -> list[Cap]:
    galaxies, settings, z_range = sample.galaxies, sample.settings, sample.z_range
    if galaxies is not None:  # the smooth n(r) could not follow an edge of the data inside the range
        z_range = np.array([galaxies.redshifts.min(), galaxies.redshifts.max()])
        require(np.ptp(z_range) > 0, f"{settings.galaxies}: every galaxy has the redshift {z_range[0]:g}.")
    near, far = cosmology.distance(1 / (1 + z_range))

    parts = []
    sides = {"": sample.mask.map} if settings.split_caps is False else sample.mask.map.caps()
    for side, completeness in sides.items():
        own, positions = None, None
        if galaxies is not None:
            own = galaxies[completeness.at(galaxies.directions) > 0]
            require(
                len(own) >= FEWEST_GALAXIES,
                f"{settings.galaxies} has {len(own)} galaxies in the {f'{side} cap of the ' * bool(side)}"
                f"mask {settings.mask or settings.randoms}; a radial selection needs {FEWEST_GALAXIES}.",
            )
            positions = own.directions * cosmology.distance(1 / (1 + own.redshifts))[:, None]
        selection = _selection(sample, side, completeness, near, far, own, mock, cosmology)
        parts.append(("_".join(filter(None, (sample.name, side))), selection, own, positions))

    fewest = min(selection.total for _, selection, _, _ in parts)
    shells = settings.shells or max(1, min(round((far - near) / SHELL_DEPTH), int(fewest / SHELL_GALAXIES)))
    return [Cap(name, selection, shells, own, positions, sample.veto) for name, selection, own, positions in parts]


def _selection(
    sample: Sample,
    side: str,
    completeness: SkyMap,
    near: float,
    far: float,
    galaxies: Galaxies | None,
    mock: MockSettings,
    cosmology: Cosmology,
) -> Selection:
    """The shape comes from the galaxies, the randoms or the settings; the total is always the galaxies'."""
    selection = tabulate_selection(completeness, near, far, sample.profile) if sample.profile else None
    if sample.random_redshifts is not None:
        counts = sample.random_redshifts[[side != "south", side != "north"]].sum(0)
        bins = np.flatnonzero(counts)
        distances = cosmology.distance(1 / (1 + (bins + 0.5) * Z_STEP))
        require(((distances > near) & (distances < far)).any(), "The randoms have no redshift in the galaxies' range.")
        selection = estimate_selection(completeness, near, far, distances, counts[bins])
    if galaxies is None:
        uniform = uniform_selection(completeness, near, far, mock.density)
        require(not selection or selection.total > 0, "The radial selection is zero from z_min to z_max.")
        return selection.with_total(uniform.total) if selection else uniform
    distances = cosmology.distance(1 / (1 + galaxies.redshifts))
    if selection is None:
        return estimate_selection(completeness, near, far, distances, galaxies.weights)
    names = (str(sample.settings.galaxies), f"the selection {sample.settings.selection or 'schechter'}")
    check_against_selection(distances, galaxies.weights, selection, names)
    return selection.with_total(galaxies.weights.sum())
