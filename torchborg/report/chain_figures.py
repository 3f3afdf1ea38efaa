"""What tests a chain: its power against the prior (Fig. 6, D1), its counts, its traces, and a mock's truth."""

import numpy as np
from matplotlib import colormaps
from matplotlib.ticker import LogLocator, NullFormatter

from torchborg import analysis
from torchborg.report.cosmology_figure import LABELS
from torchborg.report.slice_figures import TITLES
from torchborg.report.style import WIDTH, Figure, grid, plain
from torchborg.runs.model import available
from torchborg.runs.run import Run
from torchborg.runs.spectra import Bands


def power(run: Run) -> Figure:
    """The initial power and its ratio to the prior, for the whole box and inside the footprint."""
    found = analysis.initial_power(run)
    figure, (top, *ratios) = grid(3, 1, 2.3, sharex=True)
    top.loglog(found["whole_box"]["k"], found["whole_box"]["prior"], color="0.3", label="prior")
    for index, (axes, name) in enumerate(zip(ratios, ("whole_box", "footprint"), strict=True)):
        own, label, colour = found[name], name.replace("_", " "), f"C{index}"
        top.errorbar(
            own["k"], own["prior"] * own["mean"], own["prior"] * own["std"], fmt=".", color=colour, label=label
        )
        scatter = own["cosmic_variance"]
        axes.bar(
            own["edges"][:, 0],
            2 * scatter,
            np.ptp(own["edges"], axis=1),
            1 - scatter,
            align="edge",
            color="0.88",
            label="cosmic variance",
        )
        axes.axhline(1, color="0.3", linewidth=0.8)
        axes.errorbar(own["k"], own["mean"], own["std"], fmt="o", markersize=4, color=colour, label=label)
        axes.set(ylabel="power / prior", ylim=(min(0.4, 0.9 * own["mean"].min()), max(1.6, 1.1 * own["mean"].max())))
        axes.legend(loc="upper right", ncols=2)
    top.set_ylabel("P(k) in (Mpc/h)³")
    top.legend()
    top.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter=NullFormatter())
    ratios[-1].set_xlabel("k (h/Mpc)")
    return figure


def counts(run: Run) -> Figure:
    """Counts observed against counts predicted, for the galaxies that were fitted and any that were held out."""
    figure, (left, right) = grid(2, 2, 3.6, sharex=True)
    for name, own in analysis.predicted_counts(run).items():
        predicted = own["predicted"]
        left.errorbar(predicted, own["observed"], own["error"], fmt="o", markersize=4, label=name.replace("_", " "))
        right.errorbar(predicted, own["observed"] / predicted, own["error"] / predicted, fmt="o", markersize=4)
    left.set(xscale="log", yscale="log", xlabel="predicted galaxies in a voxel", ylabel="mean observed")
    left.plot(left.get_xlim(), left.get_xlim(), color="0.4", linewidth=0.8, scalex=False)
    right.axhline(1, color="0.4", linewidth=0.8)
    right.set(xlabel="predicted galaxies in a voxel", ylabel="observed / predicted")
    left.legend()
    return figure


def recovery(run: Run) -> Figure:
    """For a mock, by scale: the initial power beside the true one, and the mean's correlation with the truth."""
    found, k, draws = analysis.recovery(run), Bands(run.box, run.observed).edges.mean(1), run.trace("power")
    assert run.truth
    figure, (left, right) = grid(2, 2, 3.4)
    left.errorbar(k, draws.mean(0), draws.std(0), fmt="o", label="posterior")
    left.plot(k, run.truth["power"], "x", color="C3", label="truth", zorder=3)
    left.set(xlabel="k (h/Mpc)", ylabel="power / prior", title="Initial power inside the footprint")
    for field, title in TITLES.items():
        right.plot(k, found[field]["correlation"], "o-", label=title.lower())
    right.set(xlabel="k (h/Mpc)", ylabel="correlation", ylim=(0, 1), title="Posterior mean against the truth")
    left.legend()
    right.legend()
    return figure


def traces(run: Run) -> Figure:
    """The main quantities through warm-up and sampling, with a line for each chain."""
    available(run.chains, f"{run.folder} has no checkpoint yet.")
    chains, names = run.traces(warmup=True), [plain(catalogue.name) for catalogue in run.survey.catalogues]
    panels = {
        "power": ("power / prior", [f"k = {low:.2f}–{high:.2f}" for low, high in Bands(run.box, run.observed).edges]),
        "linear_bias": ("linear bias", names),
        "dispersion": ("dispersion", names),
        **{name: (label, []) for name, label in LABELS.items()},
        "step_size": ("step size", []),
    }
    panels = {name: panel for name, panel in panels.items() if name in chains[0]}
    figure = Figure(figsize=(WIDTH, 2 * len(panels)), layout="constrained")
    for axes, (name, (label, legend)) in zip(figure.subplots(len(panels), sharex=True), panels.items(), strict=True):
        for index, chain in enumerate(chains):
            axes.set_prop_cycle(color=colormaps["tab10" if len(legend) <= 10 else "tab20"](np.arange(20)))
            lines = axes.plot(
                chain[name], ("-", "--", ":", "-.")[index % 4], marker="." * (len(chain[name]) < 30), linewidth=0.8
            )
        axes.axvspan(0, max(run.warmups), color="0.92", zorder=0)
        axes.set(ylabel=label, xmargin=0)
        if legend:
            axes.legend(
                lines, legend, loc="center left", bbox_to_anchor=(1, 0.5), ncols=1 + len(legend) // 9, fontsize="small"
            )
    axes.locator_params("x", integer=True)
    axes.set_xlabel("iteration (warm-up is shaded)" + "; each chain has its own kind of line" * (len(chains) > 1))
    return figure
