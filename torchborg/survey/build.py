"""Gridding a survey into sub-catalogues."""

import healpy
import numpy as np
from numpy.typing import NDArray

from torchborg.box import Box
from torchborg.cosmology import Cosmology
from torchborg.errors import require
from torchborg.settings import SurveySettings
from torchborg.survey.caps import Cap, divide_into_caps
from torchborg.survey.data import SubCatalogue, Survey
from torchborg.survey.grid import grid_selection, grid_templates
from torchborg.survey.layout import choose_box
from torchborg.survey.samples import Sample, read_samples
from torchborg.survey.selection import mean_weight
from torchborg.survey.sky import SQUARE_DEGREES, nearest_nside, pixels
from torchborg.survey.templates import fill_and_check, read_template

FEWEST_VOXELS = 8
# The default patch is about this wide in Mpc/h, and no narrower than this many voxels and galaxies need.
PATCH_WIDTH, PATCH_CELLS, PATCH_GALAXIES = 45.0, 2, 30


def build_survey(settings: SurveySettings, cosmology: Cosmology, coverage: float = 0.5) -> tuple[Survey, list[Cap]]:
    """Read and grid a survey, keeping the voxels that its footprint covers by more than a share."""
    require(
        not settings.patch_nside or healpy.isnsideok(settings.patch_nside, nest=True),
        f"patch_nside must be a power of 2, or 0 for no division of the sky, not {settings.patch_nside}.",
    )
    require(settings.patch_slices >= 1, f"patch_slices must be 1 or more, not {settings.patch_slices}.")
    settings.mock.check()
    chosen = settings.used_templates()
    templates = {name: read_template(name, template) for name, template in chosen.items() if template.path}
    samples = [(s, divide_into_caps(s, settings.mock, cosmology)) for s in read_samples(settings, cosmology)]
    box = choose_box([cap.selection for _, caps in samples for cap in caps], settings)

    catalogues, account = [], []
    for sample, caps in samples:
        maps, used = templates | sample.templates, 0
        nsides: list[int] = []
        for cap in caps:
            voxels, counts, response, galaxies = _grid(box, cap, coverage, settings.weighted_counts)
            values = grid_templates(box, voxels, [maps[name] for name in chosen], cap.selection.completeness)
            for row, (name, template) in zip(values, chosen.items(), strict=True):
                fill_and_check(row, response, name, template)
            nside = _default_nside(box, cap, response) if settings.patch_nside is None else settings.patch_nside
            catalogues += _split_into_shells(
                box, cap, cosmology, settings.patch_slices, nside, voxels, counts, response, values
            )
            nsides, used = [*nsides, nside], used + galaxies
        account += _account(sample, caps[0].selection.edges[[0, -1]], nsides, used, cosmology)
    if absent := [name for name in settings.templates if name not in chosen]:
        account.append(f"Templates left out, for want of a file: {', '.join(absent)}")
    set_aside = {sample.name: sample.veto.causes for sample, _ in samples if sample.veto and sample.veto.share}
    survey = Survey(box, tuple(catalogues), tuple(chosen), tuple(account), set_aside)
    return survey, [cap for _, caps in samples for cap in caps]


def _grid(box: Box, cap: Cap, coverage: float, weighted: bool) -> tuple[NDArray, NDArray, NDArray, int]:
    """A cap's voxels, their counts and response, and how many galaxies they hold."""
    voxels, response = grid_selection(box, cap.selection, coverage)
    require(
        len(voxels) >= FEWEST_VOXELS * cap.shells,
        f"The survey fills only {len(voxels)} voxels. Use a smaller cell or fewer shells.",
    )
    if cap.galaxies is None or cap.positions is None:
        return voxels, np.zeros(len(voxels)), response, 0
    weights, nearest = cap.galaxies.weights, box.nearest_voxel(cap.positions)
    counts = np.bincount(nearest, weights if weighted else None, box.n_voxels)[voxels]
    if not weighted:
        response = response / mean_weight(cap.galaxies.directions, weights, box.centres(voxels))
    return voxels, counts, response, int(np.isin(nearest, voxels).sum())


def _account(sample: Sample, distances: NDArray, nsides: list[int], used: int, cosmology: Cosmology) -> list[str]:
    sky, selection = sample.mask.map, sample.settings.selection
    low, high = (1 / cosmology.scale_factor(distances) - 1).clip(0)
    area = len(sky.footprint) * healpy.nside2pixarea(sky.nside) * SQUARE_DEGREES
    vetoes = f", less {sum(map(len, sample.mask.vetoes)):,} veto polygons" * bool(sample.mask.vetoes)
    radial = "estimated from the galaxies" if sample.galaxies is not None else "uniform"
    if sample.profile:
        radial = "a Schechter function" if selection in (None, "schechter") else "from a table"
    lines = [
        f"Catalogue {sample.name}".strip()
        + f": z = {low:.4g} to {high:.4g}, or {distances[0]:.0f} to {distances[1]:.0f} Mpc/h",
        f"  mask: {sample.mask.origin}{vetoes}",
        *(f"  {line}" for line in (sample.veto.account if sample.veto else ())),
        f"  area: {area:,.0f} deg², or {sky.area * SQUARE_DEGREES:,.0f} deg² weighted by completeness",
        f"  radial selection: {'estimated from the randoms' if selection == 'randoms' else radial}",
        f"  patches: {' and '.join(f'Nside {n}' if n else 'the whole sky' for n in dict.fromkeys(nsides))}",
    ]
    if sample.galaxies is None:
        return lines
    dropped = sample.dropped | {"in voxels that the survey covers by half or less": len(sample.galaxies) - used}
    return [
        *lines,
        f"  galaxies read: {used + sum(dropped.values()):,}; used: {used:,}; weight: {sample.weight_formula}",
        *(f"    dropped: {count:,} {cause}" for cause, count in dropped.items() if count),
    ]


def _default_nside(box: Box, cap: Cap, response: NDArray) -> int:
    """Patches that absorb a smooth modulation of the sky at little cost; docs/validation.md has both measured."""
    width = max(PATCH_WIDTH, PATCH_CELLS * box.cell.max()) / cap.selection.edges[[0, -1]].mean()
    area = max(width**2, PATCH_GALAXIES * cap.shells * cap.selection.completeness.area / response.sum())
    return nearest_nside(np.sqrt(area))


def _split_into_shells(
    box: Box,
    cap: Cap,
    cosmology: Cosmology,
    patch_slices: int,
    nside: int,
    voxels: NDArray,
    counts: NDArray,
    response: NDArray,
    templates: NDArray,
) -> list[SubCatalogue]:
    """Shells of equal depth. Each takes whole voxels, so counts and response are cut alike."""
    near, far = cap.selection.edges[[0, -1]]
    centres, n_slices = box.centres(voxels), cap.shells * patch_slices
    depth = (np.linalg.norm(centres, axis=1) - near) / (far - near)
    slices = (depth * n_slices).astype(int).clip(0, n_slices - 1)
    patches = slices + n_slices * (pixels(nside, centres) if nside else 0)
    redshifts = 1 / cosmology.scale_factor(np.linspace(near, far, cap.shells + 1)) - 1

    catalogues = []
    for shell in range(cap.shells):
        own, name = slices // patch_slices == shell, f"{cap.name or 'shell'}_{shell}"
        require(
            own.sum() >= FEWEST_VOXELS and (cap.galaxies is None or counts[own].any()),
            f"The sub-catalogue {name} (z = {redshifts[shell]:.3f} to {redshifts[shell + 1]:.3f}) is empty. "
            "Use fewer shells or a narrower range of redshifts.",
        )
        patch = np.unique(patches[own], return_inverse=True)[1]
        lists = (voxels[own], counts[own].astype(float), response[own], patch, templates[:, own])
        catalogues.append(SubCatalogue(name, redshifts[shell : shell + 2], *lists))
    return catalogues
