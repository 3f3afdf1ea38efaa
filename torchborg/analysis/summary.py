"""The headline numbers of a run, as data and as text."""

import textwrap
from typing import Any

import numpy as np

from torchborg.analysis.recovery import recovery
from torchborg.runs.convergence import FEWEST_EFFECTIVE, Convergence
from torchborg.runs.geometry import NAMES
from torchborg.runs.run import Run
from torchborg.runs.spectra import Bands
from torchborg.runs.warmup import has_settled


def summarise(run: Run) -> dict[str, Any]:
    """What summary.json holds; docs/results.md describes it."""
    convergence, bands = Convergence.of(run.traces()), Bands(run.box, run.observed)
    problems = convergence.problems(max(run.settings.get("target_ess") or 0, FEWEST_EFFECTIVE))
    summary: dict[str, Any] = {
        "converged": not problems,
        "problems": problems,
        "advice": _advice(run) if problems else "",
        "samples": run.n_samples,
        "chains": len(run.chains),
        "warmup": run.warmups,
        "gradients": run.gradients,
        "catalogues": [catalogue.name for catalogue in run.survey.catalogues],
        "templates": list(run.survey.template_names),
        "bands": {"k": bands.edges.tolist(), "cosmic_variance": (2 / bands.modes).sqrt().tolist()},
        "quantities": {},
    }
    if not convergence.chains:
        return summary

    pooled = {name: np.concatenate([chain[name] for chain in convergence.chains]) for name in convergence.chains[0]}
    for name, ess in convergence.ess.items():
        if name == "voxel_density":
            summary["voxels"] = {"median_ess": np.median(ess), "worst_5_percent_ess": np.quantile(ess, 0.05)}
            continue
        draws = pooled[name].astype(float)
        values = {"mean": draws.mean(0), "std": draws.std(0, ddof=1), "ess": ess, "rhat": convergence.rhat[name]}
        if run.truth and name in run.truth:
            values["truth"] = np.asarray(run.truth[name])
        summary["quantities"][name] = {key: value.tolist() for key, value in values.items()}
    summary["acceptance"] = pooled["acceptance"].mean()
    summary["divergences"] = int(np.sum((pooled["energy_error"] > 1000) & (pooled["acceptance"] < 1)))
    summary["discarded"] = int(pooled["discarded"].sum())
    if run.has_true_fields:
        summary["recovery"] = recovery(run)
    return summary


def _advice(run: Run) -> str:
    """What to do about a run that has not converged."""
    for traces, took in zip(run.traces(warmup=True), run.warmups, strict=True):
        if took == run.settings["warmup"] and not has_settled({name: rows[:took] for name, rows in traces.items()}):
            return (
                f"Warm-up reached its cap of {took} iterations before it had settled. Start a new run with a larger "
                f"warmup=, and with init_from={run.folder} to go on from here."
            )
    if not run.settings.get("target_ess") and run.n_samples < run.settings["samples"] * run.settings["chains"]:
        return "The run is not finished. If it has stopped, the same command resumes it."
    if run.settings.get("target_ess"):
        return "Run the same command to continue, with a larger max_samples= if it stopped there."
    return "Run the same command with target_ess=100, or a larger samples=, to continue."


def verdict(summary: dict[str, Any]) -> str:
    """Whether the run has converged, and what to do if not."""
    if not summary["converged"]:
        return (
            f"Not converged after {summary['samples']} samples: {'; '.join(summary['problems'])}. {summary['advice']}"
        )
    return (
        f"Converged: {summary['samples']} samples from {summary['gradients']:,} gradients, "
        f"{summary['voxels']['median_ess']:.0f} of them effective for the median observed voxel."
    )


def table(summary: dict[str, Any]) -> list[list[str]]:
    """The main quantities as rows of text under a row of headings."""
    catalogues, quantities = summary["catalogues"], summary["quantities"]
    labels = {name: [name] for name in NAMES} | {
        "linear_bias": [f"linear bias, {name}" for name in catalogues],
        "dispersion": [f"dispersion, {name}" for name in catalogues],
        "mean_density": [f"mean density, {name}" for name in catalogues],
        "foreground": [f"{template}, {name}" for name in catalogues for template in summary["templates"]],
        "power": [f"power / prior, k = {low:.2f}–{high:.2f}" for low, high in summary["bands"]["k"]],
    }
    for name, values in quantities.items():  # the single numbers that a user's own layer reports
        if name not in (*labels, "log_likelihood") and np.shape(values["mean"]) == (len(catalogues),):
            labels[name] = [f"{name}, {catalogue}" for catalogue in catalogues]
    columns = {"mean": ".3f", "std": ".3f", "ess": ".0f", "rhat": ".2f"}
    if any("truth" in values for values in quantities.values()):
        columns["truth"] = ".3f"
    rows = [["quantity", *columns]]
    for name in filter(quantities.__contains__, labels):
        for index, label in enumerate(labels[name]):
            values = quantities[name]
            cells = (format(np.ravel(values[k])[index], f) if k in values else "" for k, f in columns.items())
            rows.append([label, *cells])
    return rows


def describe(summary: dict[str, Any]) -> str:
    """The verdict and the table, for a terminal."""
    rows = table(summary) if summary["quantities"] else []
    width = max((len(row[0]) for row in rows), default=0)
    lines = (row[0].ljust(width) + "".join(cell.rjust(9) for cell in row[1:]) for row in rows)
    return "\n".join([textwrap.fill(verdict(summary), 100), *lines])
