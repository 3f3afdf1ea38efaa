"""The report: one self-contained page, its figures, and summary.json."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from scipy.stats import kurtosis

from torchborg import analysis
from torchborg.analysis.cross_correlation import cross_correlate, read_lensing_map
from torchborg.analysis.nearby import is_nearby
from torchborg.analysis.summary import summarise, table, verdict
from torchborg.report import figures
from torchborg.report.nearby_figures import Landmarks, landmark_masses
from torchborg.report.sky_figures import lensing_of, projection_of
from torchborg.report.slice_figures import Slices, density_panels
from torchborg.report.slider import data_url, slider
from torchborg.report.style import Figure
from torchborg.runs.model import UnavailableError
from torchborg.runs.run import Run
from torchborg.runs.store import replacing

WITH_SAMPLES = ("power", "velocity", "convergence", "systematics", "counts", "bias_matrix", "bias_by_redshift")
WITH_TEMPLATES = ("templates", "foregrounds", "foreground_correlations")
DPI = 110


def write_report(
    run: Run,
    lensing_map: Any = None,
    lensing_frame: str | None = None,
    output: str | Path | None = None,
    landmarks: Landmarks | None = None,
) -> Path:
    """Write the report of a run, finished or not, into `output` or its folder `report`; return the page's path.

    `lensing_map` is an observed convergence map to compare with: a HEALPix file or array. `landmarks`, as
    `{name: [RA, Dec, z]}`, are added to the run's.
    """
    observed = None if lensing_map is None else read_lensing_map(lensing_map, lensing_frame)
    run, summary = run.frozen(), summarise(run)
    folder = Path(output).expanduser() if output else run.folder / "report"
    images: dict[str, str] = {}
    absent: dict[str, str] = {}

    def save(name: str, draw: Callable[[], Figure]) -> Any:
        try:
            figure = draw()
        except UnavailableError as error:
            absent[name] = str(error)
            return None
        for suffix in ("png", "pdf"):
            with replacing(folder / f"{name}.{suffix}") as scratch:
                figure.savefig(scratch, dpi=DPI)
            figure.set_layout_engine(None)  # laid out once
        images[name] = data_url((folder / f"{name}.png").read_bytes())
        return figure

    def compare_lensing() -> Figure:
        assert observed
        summary["lensing"] = cross_correlate(analysis.convergence(run)["halves"], observed)
        return lensing_of(summary["lensing"])

    def test_projection() -> Figure:
        found = analysis.projected_density(run)
        summary["projection"] = {key: value for key, value in found.items() if key != "map"}
        return projection_of(found)

    for name in _figure_names(run, bool(summary["quantities"])):
        save(name, lambda name=name: getattr(figures, name)(run))  # type: ignore[misc]
    frames = None
    if summary["quantities"]:
        slices, panels = Slices(run), density_panels(run)
        frames = slider(slices, panels, save("density", lambda: slices.figure(panels, len(panels) // 2)))
        save("projection", test_projection)
        if is_nearby(run):
            save("supergalactic", lambda: figures.supergalactic(run, landmarks))
            save("bulk_flow", lambda: figures.bulk_flow(run))
        if (landmarks or run.settings.get("landmarks")) and save("masses", lambda: figures.masses(run, landmarks)):
            summary["masses"] = landmark_masses(run, landmarks)
        if observed:
            save("lensing", compare_lensing)
    else:
        later = [*_figure_names(run, True), "density", "projection", *["lensing"] * bool(observed)]
        absent |= {name: "The run has too few samples so far." for name in later if name not in images}
    summary |= _numbers(run, set(images)) | {"not_drawn": absent}

    templates = jinja2.Environment(loader=jinja2.PackageLoader("torchborg.report", "."), autoescape=True)
    page = templates.get_template("page.html").render(
        run=run,
        summary=summary,
        verdict=verdict(summary),
        table=table(summary),
        images=images,
        slider=frames,
        settings=json.dumps(run.settings, indent=2, ensure_ascii=False),
    )
    # JSON has no NaN or infinity: they become null.
    data = json.loads(json.dumps(summary, default=lambda array: array.tolist()), parse_constant=lambda _: None)
    for name, text in (("summary.json", json.dumps(data, indent=1)), ("index.html", page)):
        with replacing(folder / name) as scratch:
            scratch.write_text(text, "utf-8")
    for name in () if output else {*figures.__all__, "initial_density"} - set(images):  # it would pass for a new one
        for suffix in ("png", "pdf"):
            (folder / f"{name}.{suffix}").unlink(missing_ok=True)
    return folder / "index.html"


def _figure_names(run: Run, has_samples: bool) -> list[str]:
    names = ["completeness", "templates", *["set_aside"] * bool(run.survey.set_aside), *["traces"] * bool(run.chains)]
    if has_samples:
        names += [*WITH_SAMPLES, *WITH_TEMPLATES[1:], *["recovery"] * run.has_true_fields]
        names += ["cosmology"] * bool(run.settings.get("ap", {}).get("enabled"))
    return [name for name in names if run.survey.template_names or name not in WITH_TEMPLATES]


def _numbers(run: Run, drawn: set[str]) -> dict[str, Any]:
    """Those behind the figures that were drawn, but for maps and grids."""
    sources = {
        "power": ("initial_power", analysis.initial_power),
        "counts": ("counts", analysis.predicted_counts),
        "bias_by_redshift": ("bias_by_redshift", analysis.bias_by_redshift),
        "foreground_correlations": ("foreground_correlations", analysis.foreground_correlations),
        "convergence": ("convergence", _convergence),
        "bulk_flow": ("local_flow", analysis.local_flow),
        "systematics": ("systematics", _systematics),
    }
    return {key: compute(run) for name, (key, compute) in sources.items() if name in drawn}


def _convergence(run: Run) -> dict[str, float]:
    mean = analysis.convergence(run)["mean"]
    return {"rms": float(np.nanstd(mean)), "excess_kurtosis": float(kurtosis(mean[np.isfinite(mean)]))}


def _systematics(run: Run) -> dict[str, dict[str, float]]:
    found = {}
    for name, maps in analysis.systematic_maps(run).items():
        ratios = maps["signal_to_noise"][np.isfinite(maps["signal_to_noise"])]
        found[name] = {
            "pixels": len(ratios),
            "rms_signal_to_noise": float(np.sqrt(np.square(ratios).sum() / max(len(ratios), 1))),
            "largest_signal_to_noise": float(abs(ratios).max(initial=0)),
        }
    return found
