"""The corner plot of the Alcock–Paczyński test."""

import itertools

import numpy as np
from scipy.stats import gaussian_kde

from torchborg.report.style import WIDTH, Figure
from torchborg.runs.geometry import NAMES
from torchborg.runs.model import available
from torchborg.runs.run import Run

LABELS = dict(zip(NAMES, ("Ω$_m$", "w₀", "velocity bias"), strict=True))
ENCLOSED = (0.95, 0.68)


def cosmology(run: Run) -> Figure:
    """The sampled cosmological parameters across their priors, chain by chain, with a mock's truth."""
    chains = [chain for chain in run.traces() if NAMES[0] in chain and len(chain[NAMES[0]])]
    available(chains, f"{run.folder} has no samples of the cosmology, which needs ap.enabled=true.")
    names, truth = [name for name in NAMES if name in chains[0]], run.truth or {}
    ranges, draws = run.settings["ap"], {name: run.trace(name).numpy() for name in names}
    available(all(map(np.ptp, draws.values())), "The cosmology has not moved yet.")
    figure = Figure(figsize=(0.75 * WIDTH, 0.6 * WIDTH), layout="constrained")
    panels = figure.subplots(len(names), len(names), sharex="col")
    for (row, y), (column, x) in itertools.product(enumerate(names), repeat=2):
        axes = panels[row, column]
        if column > row:
            axes.remove()
            continue
        for number, chain in enumerate(chains):
            if x == y:
                axes.hist(chain[x], 30, range=ranges[x], density=True, histtype="step", label=f"chain {number}")
            else:
                axes.plot(chain[x], chain[y], ".", markersize=2, alpha=0.5)
        if x == y:
            axes.set(title=f"{LABELS[x]} = {draws[x].mean():.3f} ± {draws[x].std():.3f}", yticks=[])
        else:
            density = gaussian_kde([draws[x], draws[y]])
            mesh = np.stack(np.meshgrid(*(np.linspace(ranges[name][0], ranges[name][1], 90) for name in (x, y))))
            levels = np.quantile(density(density.dataset[:, :: 1 + density.n // 2000]), np.subtract(1, ENCLOSED))
            axes.contour(*mesh, density(mesh.reshape(2, -1)).reshape(mesh[0].shape), levels, colors="k", linewidths=0.8)
            axes.set(ylim=ranges[y], ylabel=LABELS[y] * (column == 0))
        if x in truth:
            axes.axvline(truth[x], color="C3", linewidth=1, label="truth")
        if y in truth and x != y:
            axes.axhline(truth[y], color="C3", linewidth=1)
        axes.set(xlim=ranges[x], xlabel=LABELS[x] * (y == names[-1]))
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="upper right", frameon=False)
    return figure
