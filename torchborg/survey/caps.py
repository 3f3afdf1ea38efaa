"""From a catalogue's files to the galaxies and selection of each Galactic cap."""

from dataclasses import dataclass

import healpy
import numpy as np
from numpy.typing import NDArray

from torchborg.cosmology import Cosmology
from torchborg.errors import require
from torchborg.settings import CatalogueSettings, MockSettings
from torchborg.survey.galaxies import Galaxies, read_galaxies
from torchborg.survey.selection import Selection, estimate_selection, uniform_selection
from torchborg.survey.sky import SkyMap, cone_mask, pixels, read_mask

MOST_OUTSIDE_MASK = 0.25  # share of the galaxies; more means the wrong file, frame or unit
MOST_DESERTED = 0.03  # share of the mask in which many galaxies are expected and none is found
FEWEST_GALAXIES = 100
HIGHEST_REDSHIFT = 10.0


@dataclass(frozen=True, eq=False)
class Cap:
    """One catalogue's part in one Galactic cap. A mock that has no catalogue has no galaxies."""

    name: str
    selection: Selection
    shells: int
    galaxies: Galaxies | None = None
    positions: NDArray | None = None


def read_caps(
    name: str, settings: CatalogueSettings, mock: MockSettings, cosmology: Cosmology, account: list[str]
) -> list[Cap]:
    """Read one catalogue and its mask, and add to the account what was found."""
    prefix = f"catalogues.{name}." if name else ""
    for key in ("galaxies", "mask"):
        require(
            getattr(settings, key) or mock.enabled,
            f"Give {prefix}{key}=FILE, or choose an experiment, such as experiment=demo.",
        )
    require(settings.shells >= 1, f"{prefix}shells must be 1 or more, not {settings.shells}.")
    require(0 < mock.radius <= 180, f"mock.radius must be 0 to 180 degrees, not {mock.radius}.")
    require(0 < mock.density <= 1, f"mock.density must be 0 to 1 galaxy per (Mpc/h)³, not {mock.density}.")
    galaxies = read_galaxies(settings.galaxies, settings.columns, settings.weights) if settings.galaxies else None
    mask = read_mask(settings.mask, settings.mask_frame) if settings.mask else cone_mask(mock.radius)
    z_range = _redshift_range(settings, galaxies, prefix)
    cuts: list[str] = []
    if galaxies is not None:
        galaxies = _cut(galaxies, mask, z_range, settings, cuts)
        # The smooth n(r) could not follow an edge of the data inside the range.
        z_range = np.array([galaxies.redshifts.min(), galaxies.redshifts.max()])
        require(np.ptp(z_range) > 0, f"{settings.galaxies}: every galaxy has the redshift {z_range[0]:g}.")
    near, far = cosmology.distance(1 / (1 + z_range))

    square_degrees = np.degrees(1) ** 2
    area = len(mask.footprint) * healpy.nside2pixarea(mask.nside) * square_degrees
    account += [
        f"Catalogue {name}".strip() + f": z = {z_range[0]:.4g} to {z_range[1]:.4g}, or {near:.0f} to {far:.0f} Mpc/h",
        f"  mask: Nside {mask.nside}, {mask.frame}, {area:,.0f} deg², "
        f"{mask.area * square_degrees:,.0f} deg² weighted by completeness",
        *cuts,
    ]

    caps = []
    for side, completeness in mask.caps().items():
        label = "_".join(filter(None, (name, side)))
        if galaxies is None:
            caps.append(Cap(label, uniform_selection(completeness, near, far, mock.density), settings.shells))
            continue
        own = galaxies[completeness.at(galaxies.directions) > 0]
        require(
            len(own) >= FEWEST_GALAXIES,
            f"{settings.galaxies} has {len(own)} galaxies in the {side or 'redshift range and the'} "
            f"{'cap of the ' if side else ''}mask {settings.mask}; a radial selection needs {FEWEST_GALAXIES}.",
        )
        distances = cosmology.distance(1 / (1 + own.redshifts))
        selection = estimate_selection(completeness, near, far, distances, own.weights)
        caps.append(Cap(label, selection, settings.shells, own, own.directions * distances[:, None]))
    return caps


def _redshift_range(settings: CatalogueSettings, galaxies: Galaxies | None, prefix: str) -> NDArray:
    """The range of the settings; by default, that of all but the outermost 1% of the galaxies."""
    ends = np.array([settings.z_min, settings.z_max], float)
    require(galaxies is not None or not np.isnan(ends).any(), f"A mock needs {prefix}z_min and {prefix}z_max.")
    origin = ""
    if galaxies is not None:
        usual = np.quantile(galaxies.redshifts, [0.005, 0.995])
        ends = np.where(np.isnan(ends), usual.clip(0), ends)
        origin = f" The redshifts in {settings.galaxies} run from {usual[0]:.4g} to {usual[1]:.4g}."
    require(
        0 <= ends[0] < ends[1] <= HIGHEST_REDSHIFT,
        f"The settings need 0 ≤ {prefix}z_min < {prefix}z_max ≤ {HIGHEST_REDSHIFT:g}, "
        f"not {ends[0]:g} and {ends[1]:g}.{origin}",
    )
    return ends


def _cut(
    galaxies: Galaxies, mask: SkyMap, z_range: NDArray, settings: CatalogueSettings, account: list[str]
) -> Galaxies:
    redshifts = galaxies.redshifts
    in_range = (redshifts >= z_range[0]) & (redshifts <= z_range[1])
    require(
        in_range.any(),
        f"{settings.galaxies} has no galaxy at z = {z_range[0]:g} to {z_range[1]:g}: "
        f"its column {settings.columns.z} runs from {redshifts.min():.4g} to {redshifts.max():.4g}.",
    )
    outside = in_range & (mask.at(galaxies.directions) == 0)
    require(
        outside.sum() <= MOST_OUTSIDE_MASK * in_range.sum(),
        f"{outside.sum() / in_range.sum():.0%} of the galaxies in {settings.galaxies} lie outside the mask "
        f"{settings.mask}. Check that the files belong together, that angles are in degrees, and that the "
        f"mask is {mask.frame} (mask_frame).",
    )
    weightless = in_range & ~outside & (galaxies.weights == 0)
    account += [
        f"  galaxies read: {len(galaxies):,}; weight: {galaxies.weight_formula}",
        f"  dropped: {(~in_range).sum():,} outside the redshift range, {outside.sum():,} outside the mask, "
        f"{weightless.sum():,} of zero weight",
    ]
    kept = galaxies[in_range & ~outside & ~weightless]
    require(len(kept), f"{settings.galaxies}: every galaxy in the mask and the redshift range has zero weight.")
    deserted = _deserted_share(kept, mask)
    require(
        deserted <= MOST_DESERTED,
        f"{deserted:.0%} of the mask {settings.mask} has no galaxies from {settings.galaxies}. Check that the angles "
        "are in degrees, not radians, and that the mask is the completeness of this catalogue and covers no more.",
    )
    return kept


def _deserted_share(galaxies: Galaxies, mask: SkyMap) -> float:
    """The share of the mask in sky pixels that should hold 20 galaxies or more, and hold none."""
    nside = mask.nside
    while nside > 1 and len(galaxies) * healpy.nside2pixarea(nside) / mask.area * mask.values.max() < 50:
        nside //= 2
    shares = np.bincount(pixels(nside, mask.footprint), mask.values[mask.values > 0]) / mask.values.sum()
    counts = np.bincount(pixels(nside, galaxies.directions), minlength=len(shares))[: len(shares)]
    return float(shares[(shares * len(galaxies) >= 20) & (counts == 0)].sum())
