"""From a catalogue's files to the galaxies that will be used, with a count of those dropped by each cause."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from torchborg.cosmology import Cosmology
from torchborg.errors import InputError, require
from torchborg.settings import CatalogueSettings, SurveySettings
from torchborg.survey.agreement import check_against_mask
from torchborg.survey.auto_veto import AutoVeto, find_veto
from torchborg.survey.galaxies import HIGHEST_REDSHIFT, Galaxies, read_galaxies
from torchborg.survey.mangle import read_polygons
from torchborg.survey.masks import Mask, is_random_catalogue, read_mask
from torchborg.survey.polygons import Polygons
from torchborg.survey.radial import Profile, given_profile
from torchborg.survey.randoms import read_randoms
from torchborg.survey.sky import SkyMap, cone_mask

MOST_REPEATED = 0.01  # share of the rows; a few coincide in a catalogue with rounded numbers
MOST_SHARED, LEAST_COVERED = 0.5, 0.95
MOST_UNSELECTED = 0.05
MOST_SET_ASIDE = 0.4  # share of the area
SAME_ANGLE, SAME_REDSHIFT = np.radians(1 / 3600), 1e-3  # for one galaxy in two catalogues


@dataclass(eq=False)
class Sample:
    """One catalogue, read and cut. A mock that has no catalogue has no galaxies.

    Attributes:
        profile: The radial selection, if it is given.
        random_redshifts: The randoms' histogram in each Galactic hemisphere, if they give the selection.
        templates: Those that are binned from its randoms.
        dropped: Galaxies, by cause.
        veto: What the automatic veto found, if it has run.
    """

    name: str
    settings: CatalogueSettings
    mask: Mask
    z_range: NDArray
    profile: Profile | None
    random_redshifts: NDArray | None
    templates: dict[str, SkyMap]
    galaxies: Galaxies | None
    weight_formula: str
    dropped: dict[str, int] = field(default_factory=dict)
    veto: AutoVeto | None = None

    def drop(self, rows: NDArray, cause: str) -> Galaxies:
        """Drop the galaxies where `rows` is true, and return the rest."""
        assert self.galaxies is not None
        require(not rows.all(), f"{self.settings.galaxies}: every galaxy that is left is dropped as {cause}.")
        self.dropped[cause] = self.dropped.get(cause, 0) + int(rows.sum())
        self.galaxies = self.galaxies[~rows]
        return self.galaxies


def read_samples(settings: SurveySettings, cosmology: Cosmology) -> list[Sample]:
    read_veto = cache(lambda path: read_polygons(path, "veto mask"))  # samples share theirs
    samples = [_read(name, own, settings, cosmology, read_veto) for name, own in settings.named_catalogues().items()]
    _drop_shared([sample for sample in samples if sample.galaxies is not None])
    for sample in samples if settings.auto_veto else ():
        _set_aside(sample, cosmology)
    return samples


def _read(
    name: str, own: CatalogueSettings, settings: SurveySettings, cosmology: Cosmology, veto: Callable[[str], Polygons]
) -> Sample:
    prefix = f"catalogues.{name}." if name else ""
    for key, value in (("galaxies", own.galaxies), ("mask", own.mask or own.randoms)):
        require(
            value or settings.mock.enabled,
            f"Give {prefix}{key}=FILE, or choose an experiment, such as experiment=demo.",
        )
    own.check(prefix)
    galaxies, formula = read_galaxies(own) if own.galaxies else (None, "")
    z_range, profile = _redshift_range(own, galaxies, prefix), given_profile(own, cosmology)

    source, columns = own.randoms, {key: t for key, t in settings.templates.items() if t.column}
    gives_mask = not own.mask or is_random_catalogue(own.mask)
    if own.mask and gives_mask:
        require(source in (None, own.mask), f"{prefix}mask is a random catalogue already; leave out {prefix}randoms.")
        source = own.mask
    users = [f"templates.{key}.column" for key in columns] + ["selection=randoms"] * (own.selection == "randoms")
    require(source or not users, f"{', '.join(users)} needs a random catalogue: give {prefix}randoms=FILE.")
    vetoes = tuple(map(veto, own.vetoes or ()))
    randoms = read_randoms(source, own, columns, vetoes * gives_mask) if source and (gives_mask or users) else None
    if randoms and galaxies is not None:
        require(
            randoms.rows > len(galaxies),
            f"{source} is read as randoms, but has only {randoms.rows:,} rows for {len(galaxies):,} galaxies.",
        )

    if own.mask or own.randoms:
        mask = read_mask(own, randoms, vetoes)
    else:
        cone = cone_mask(settings.mock.radius, centre=settings.mock.centre)
        mask = Mask(cone, "a cone", lambda directions: cone.at(directions) > 0)
    by_redshift = randoms.by_redshift if randoms and own.selection == "randoms" else None
    sample = Sample(
        name, own, mask, z_range, profile, by_redshift, randoms.templates if randoms else {}, galaxies, formula
    )
    if galaxies is not None:
        _cut(sample, galaxies, cosmology)
    return sample


def _redshift_range(settings: CatalogueSettings, galaxies: Galaxies | None, prefix: str) -> NDArray:
    """The range of the settings; by default, that of all but the outermost 1% of the galaxies."""
    ends = np.array([settings.z_min, settings.z_max], float)
    require(galaxies is not None or not np.isnan(ends).any(), f"A mock needs {prefix}z_min and {prefix}z_max.")
    origin = ""
    if galaxies is not None:
        require(galaxies.bright_enough.any(), f"{settings.galaxies} has no galaxy within {prefix}magnitudes.")
        usual = np.quantile(galaxies.redshifts[galaxies.bright_enough], [0.005, 0.995])
        ends = np.where(np.isnan(ends), usual.clip(0), ends)
        origin = f" The redshifts in {settings.galaxies} run from {usual[0]:.4g} to {usual[1]:.4g}."
    require(
        0 <= ends[0] < ends[1] <= HIGHEST_REDSHIFT,
        f"The settings need 0 ≤ {prefix}z_min < {prefix}z_max ≤ {HIGHEST_REDSHIFT:g}, "
        f"not {ends[0]:g} and {ends[1]:g}.{origin}",
    )
    return ends


def _cut(sample: Sample, galaxies: Galaxies, cosmology: Cosmology) -> None:
    settings, (low, high), redshifts = sample.settings, sample.z_range, galaxies.redshifts
    source, outside = str(settings.galaxies), (redshifts < low) | (redshifts > high)
    require(
        not outside.all(),
        f"{source} has no galaxy at z = {low:g} to {high:g}: its redshifts run from {redshifts.min():.4g} to "
        f"{redshifts.max():.4g}.",
    )
    repeated = _repeats(galaxies, ~outside, source)
    galaxies = sample.drop(outside, "outside the redshift range")
    galaxies = sample.drop(repeated[~outside], "repeated")
    galaxies = sample.drop(galaxies.weights == 0, "of zero weight")
    galaxies = sample.drop(~galaxies.bright_enough, "outside the magnitude cuts")
    sample.mask = sample.mask.in_cap_of(galaxies.directions)
    check_against_mask(galaxies, sample.mask, source, str(settings.mask or settings.randoms or "of the mock"))
    galaxies = sample.drop(sample.mask.vetoed(galaxies.directions), "in a veto")
    galaxies = sample.drop(~sample.mask.covers(galaxies.directions), "outside the mask")
    if sample.profile:
        unselected = sample.profile(cosmology.distance(1 / (1 + galaxies.redshifts))) <= 0
        require(
            unselected.mean() <= MOST_UNSELECTED,
            f"{unselected.mean():.0%} of the galaxies in {source} lie where the selection "
            f"{settings.selection or 'schechter'} is zero or has ended. Check it, or narrow z_min and z_max.",
        )
        sample.drop(unselected, "where the radial selection is zero")


def _set_aside(sample: Sample, cosmology: Cosmology) -> None:
    if sample.galaxies is None:
        return
    sample.veto = veto = find_veto(sample.galaxies, sample.mask.map, cosmology)
    require(
        veto.share <= MOST_SET_ASIDE,
        f"{sample.settings.galaxies} does not follow its mask on too much of the sky.\n  "
        + "\n  ".join(veto.account)
        + "\nCheck the mask and the weights. With auto_veto=false, `check plot=FILE.png` shows the counts.",
    )
    if veto.share:
        sample.mask = replace(sample.mask, map=veto.completeness)
        sample.drop(veto.completeness.at(sample.galaxies.directions) == 0, "by the automatic veto")


def _repeats(galaxies: Galaxies, counted: NDArray, source: str) -> NDArray:
    """True for each counted row that has the position and redshift of an earlier one; an error if they are many."""
    order = np.argsort(galaxies.directions @ [1, np.e, np.pi] + galaxies.redshifts, kind="stable")
    keys = np.column_stack([galaxies.directions, galaxies.redshifts])[order]
    same = (keys[1:] == keys[:-1]).all(1) & counted[order[1:]]
    if same.sum() > MOST_REPEATED * counted.sum():
        first, second = order[:-1][same], order[1:][same]
        raise InputError(
            f"{source} has {same.sum():,} duplicated rows; the first is galaxy {second.min() + 1}, which repeats the "
            f"position and redshift of galaxy {first[second.argmin()] + 1}. Keep one row for each galaxy."
        )
    return np.isin(np.arange(len(galaxies)), order[1:][same])


def _drop_shared(samples: list[Sample]) -> None:
    """A galaxy stays in the widest catalogue that has it, so that the other loses them evenly across its own sky."""
    samples = sorted(samples, key=lambda sample: -sample.mask.map.area)
    for index, sample in enumerate(samples):
        for wider in samples[:index]:
            ours, theirs = (_where_both_reach(a, b) for a, b in ((sample, wider), (wider, sample)))
            if not ours.any() or not theirs.any():
                continue
            gaps = KDTree(_coordinates(wider)[theirs]).query(_coordinates(sample)[ours], distance_upper_bound=1)[0]
            ours[ours] = np.isfinite(gaps)
            pair = f"{sample.settings.galaxies} and {wider.settings.galaxies} share {ours.sum():,} galaxies"
            require(ours.mean() <= MOST_SHARED, f"{pair}. Give each once, or part them by z_min and z_max.")
            sky = sample.mask.map
            covered = np.average(wider.mask.map.at(sky.footprint) > 0, weights=sky.values[sky.values > 0])
            require(
                ours.mean() <= MOST_REPEATED or covered >= LEAST_COVERED,
                f"{pair}, over only {covered:.0%} of the first one's sky. Dropping them would leave a false void "
                "there. Take the overlap out of one mask, or part the samples by z_min and z_max.",
            )
            require(
                ours.mean() <= MOST_REPEATED or (sample.profile is None and sample.random_redshifts is None),
                f"{pair}, which only the second keeps. The first then needs selection=galaxies.",
            )
            sample.drop(ours, f"also in {wider.name}")


def _where_both_reach(sample: Sample, other: Sample) -> NDArray:
    assert sample.galaxies is not None
    near = abs(sample.galaxies.redshifts - other.z_range.mean()) <= np.ptp(other.z_range) / 2 + SAME_REDSHIFT
    return near & (other.mask.map.at(sample.galaxies.directions) > 0)


def _coordinates(sample: Sample) -> NDArray:
    assert sample.galaxies is not None
    return np.column_stack([sample.galaxies.directions / SAME_ANGLE, sample.galaxies.redshifts / SAME_REDSHIFT])
