"""The headline numbers of a run, as data and as text."""

import textwrap
from typing import Any

import numpy as np

from torchborg.analysis.convergence import FEWEST_SAMPLES, ess_and_rhat
from torchborg.analysis.recovery import recovery
from torchborg.runs.run import Run
from torchborg.runs.spectra import Bands

HIGHEST_RHAT, FEWEST_EFFECTIVE = 1.1, 20
UNJUDGED = ("Q", "foreground_per_map_unit")  # the data cannot fix the one, and the other repeats `foreground`
UNSUMMARISED = (
    "voxel_density",
    "parameters",
    "step_size",
    "acceptance",
    "block_acceptance",
    "energy_error",
    "gradients",
)


def summarise(run: Run) -> dict[str, Any]:
    """What summary.json holds; docs/runs.md describes it."""
    chains = run.traces()
    # A chain that has only begun would cut the others to its own length.
    shortest = max([FEWEST_SAMPLES, *(len(chain["gradients"]) / 2 for chain in chains)])
    chains = [chain for chain in chains if len(chain["gradients"]) >= shortest]
    bands = Bands(run.box, run.observed)
    summary: dict[str, Any] = {
        "converged": False,
        "problems": ["there are too few samples after warm-up to judge"],
        "samples": run.n_samples,
        "chains": len(run.chains),
        "gradients": run.gradients,
        "catalogues": [catalogue.name for catalogue in run.survey.catalogues],
        "templates": list(run.survey.template_names),
        "bands": {"k": bands.edges.tolist(), "cosmic_variance": (2 / bands.modes).sqrt().tolist()},
        "quantities": {},
    }
    if not chains:
        return summary

    problems = []
    for name in chains[0]:
        traces = [chain[name] for chain in chains]
        if name in UNSUMMARISED or not traces[0].size:
            continue
        (ess, rhat), pooled = ess_and_rhat(traces), np.concatenate(traces).astype(float)
        values = {"mean": pooled.mean(0), "std": pooled.std(0, ddof=1), "ess": ess, "rhat": rhat}
        if run.truth and name in run.truth:
            values["truth"] = run.truth[name].numpy()
        summary["quantities"][name] = {key: value.tolist() for key, value in values.items()}
        free = np.ptp(pooled, axis=0) != 0  # a parameter may be fixed on purpose; a frozen field shows in the voxels
        least, highest = ess.min(where=free, initial=np.inf), rhat.max(where=free, initial=1)
        if name not in UNJUDGED and not (least >= FEWEST_EFFECTIVE and highest <= HIGHEST_RHAT):
            problems.append(f"{name} has {least:.0f} effective samples and R-hat {highest:.2f} at worst")

    ess, rhat = ess_and_rhat([chain["voxel_density"] for chain in chains])
    summary["voxels"] = {"median_ess": np.median(ess), "worst_5_percent_ess": np.quantile(ess, 0.05)}
    if not (np.median(ess) >= FEWEST_EFFECTIVE and np.median(rhat) <= HIGHEST_RHAT):
        problems.append(f"the median voxel has {np.median(ess):.0f} effective samples and R-hat {np.median(rhat):.2f}")
    summary["acceptance"] = np.concatenate([chain["acceptance"] for chain in chains]).mean()
    summary["divergences"] = sum(int(np.sum(chain["energy_error"] > 1000)) for chain in chains)
    if run.truth:
        summary["recovery"] = recovery(run)
    return summary | {"converged": not problems, "problems": problems}


def verdict(summary: dict[str, Any]) -> str:
    """Whether the run has converged, and what to do if not."""
    if not summary["converged"]:
        return (
            f"Not converged after {summary['samples']} samples: {'; '.join(summary['problems'])}. "
            "Run the same command with a larger samples= to continue."
        )
    return (
        f"Converged: {summary['samples']} samples from {summary['gradients']:,} gradients, "
        f"{summary['voxels']['median_ess']:.0f} of them effective for the median observed voxel."
    )


def table(summary: dict[str, Any]) -> list[list[str]]:
    """The main quantities as rows of text under a row of headings."""
    catalogues, quantities = summary["catalogues"], summary["quantities"]
    labels = {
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
    if "recovery" in summary:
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
