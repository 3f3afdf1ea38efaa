"""The picture that `torchborg check` draws: each cap's mask, galaxies and n(z), and its counts in the voxels."""

from pathlib import Path
from typing import Any

import healpy
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from numpy.typing import NDArray

from torchborg.cosmology import Cosmology
from torchborg.errors import require
from torchborg.report.style import VETO_LEGEND, VETO_STYLE, SkyView
from torchborg.runs.inputs import input_checksums
from torchborg.runs.mock_table import as_a_survey
from torchborg.runs.posterior import cosmology_of
from torchborg.runs.prepare import as_fitted
from torchborg.runs.store import replacing
from torchborg.runs.survey_cache import gridded_survey
from torchborg.settings import Settings
from torchborg.survey.build import build_survey
from torchborg.survey.caps import Cap
from torchborg.survey.data import SubCatalogue, Survey
from torchborg.survey.sky import SkyMap, nearest_nside, pixels

GALAXIES_PER_PIXEL, Z_BINS = 40, 32
PALE_GREENS = LinearSegmentedColormap.from_list("completeness", ["w", "#8fd18b"])  # the veto's colours stand out on it


def load_and_draw(settings: Settings) -> Survey:
    """Grid the survey afresh, because the cache keeps no masks, and draw it into `settings.plot`."""
    path, cosmology = Path(str(settings.plot)).expanduser(), cosmology_of(settings)
    require(path.suffix.lower() in (".png", ".pdf", ".svg"), f"plot must name a .png, .pdf or .svg file, not {path}.")
    checksums = input_checksums(settings)
    if settings.mock.is_a_table:
        settings, checksums = as_a_survey(settings)[0], {}
    survey, caps = build_survey(settings, cosmology)
    survey, _ = as_fitted(settings, gridded_survey(settings, checksums, survey))
    with replacing(path) as scratch:
        _figure(survey, caps, cosmology).savefig(scratch, dpi=100)
    return survey


def _figure(survey: Survey, caps: list[Cap], cosmology: Cosmology) -> Figure:
    figure, shells = Figure(figsize=(17, 0.3 + 3.3 * len(caps)), layout="constrained"), iter(survey.catalogues)
    figure.get_layout_engine().set(wspace=0.06)  # type: ignore[union-attr, call-arg]
    for cap, row in zip(caps, figure.subplots(len(caps), 4, squeeze=False, width_ratios=(4, 4, 3, 3)), strict=True):
        sky = cap.selection.completeness
        view, top = SkyView(sky.footprint), np.quantile(sky.values[sky.values > 0], 0.995)
        _sky_panel(row[0], view, sky, sky, "completeness", cmap=PALE_GREENS, vmin=0, vmax=top)
        if cap.veto and cap.veto.share:
            view.draw(row[0], np.ma.masked_less(SkyMap(cap.veto.causes).at(view.directions), 0), **VETO_STYLE)
        row[0].set_title(cap.name or "Mask", parse_math=False)
        if cap.galaxies is not None:
            ratio = _observed_over_expected(cap.galaxies.directions, cap.galaxies.weights, sky)
            _sky_panel(row[1], view, sky, ratio, "observed / expected", cmap="RdBu_r", vmin=0, vmax=2)
        row[1].set(title="Weighted galaxies on the sky", visible=cap.galaxies is not None)
        row[0].set_aspect("auto")
        _radial_panel(row[2], cap, cosmology)
        _counts_panel(row[3], [next(shells) for _ in range(cap.shells)])
    if survey.set_aside:
        title = "Set aside by the automatic veto"
        figure.legend(handles=VETO_LEGEND, title=title, loc="outside lower left", ncols=len(VETO_LEGEND), frameon=False)
    return figure


def _sky_panel(axes: Axes, view: SkyView, footprint: SkyMap, shown: SkyMap, label: str, **style: Any) -> None:
    image = view.draw(axes, np.where(footprint.at(view.directions) > 0, shown.at(view.directions), np.nan), **style)
    axes.set_aspect("auto")
    axes.figure.colorbar(image, label=label, pad=0.01)


def _observed_over_expected(directions: NDArray, weights: NDArray, sky: SkyMap) -> SkyMap:
    area = GALAXIES_PER_PIXEL * sky.area / sky.values.max() / len(weights)
    nside = min(sky.nside, nearest_nside(np.sqrt(area)))
    counts = np.bincount(pixels(nside, directions), weights, healpy.nside2npix(nside))
    expected = np.bincount(pixels(nside, sky.footprint), sky.values[sky.values > 0], len(counts))
    expected *= counts.sum() / expected.sum()
    return SkyMap(np.divide(counts, expected, out=np.full(len(counts), np.nan), where=expected > 0))


def _radial_panel(axes: Axes, cap: Cap, cosmology: Cosmology) -> None:
    selection = cap.selection
    if cap.galaxies is not None and cap.positions is not None:
        edges = np.linspace(selection.edges[0], selection.edges[-1], Z_BINS + 1)
        counts = np.histogram(np.linalg.norm(cap.positions, axis=1), edges, weights=cap.galaxies.weights)[0]
        density = counts / (selection.completeness.area * np.diff(edges**3) / 3)
        axes.stairs(density, 1 / cosmology.scale_factor(edges) - 1, label="weighted galaxies", baseline=None)
    axes.stairs(selection.density, 1 / cosmology.scale_factor(selection.edges) - 1, label="selection", baseline=None)
    steep = selection.density.max() > 30 * np.median(selection.density)
    axes.set(title="n(z)", xlabel="z", ylabel="galaxies per (Mpc/h)³", yscale="log" if steep else "linear")
    axes.legend(frameon=False)


def _counts_panel(axes: Axes, shells: list[SubCatalogue]) -> None:
    counts, response = (np.concatenate([getattr(s, name) for s in shells]) for name in ("counts", "response"))
    groups = np.array_split(response.argsort(), min(20, len(response)))
    expected, found = (np.array([values[group].mean() for group in groups]) for values in (response, counts))
    axes.plot(expected, found, "o")
    axes.axline((0, 0), slope=1, color="0.4", linewidth=0.8)
    axes.set(title="Voxels, grouped by response", xlabel="expected galaxies", ylabel="mean count")
