"""Slices through the fields (Fig. 4–5)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchborg.errors import require
from torchborg.report.style import DIVERGING, WIDTH, Figure
from torchborg.runs.run import Run

TITLES = {"density": "Final density", "initial_density": "Initial density"}
MOST_DOTS = 2500  # galaxies drawn in a slice; more would hide the field
ARROWS = 22  # along the longer side


@dataclass(frozen=True, eq=False)
class Panel:
    """A grid, and how it is shown. `dots` puts the galaxies on it."""

    title: str
    grid: NDArray
    unit: str
    style: dict[str, Any]
    dots: bool = False


class Slices:
    """Planes across an axis. By default the axis, and the plane shown, are those with most data."""

    def __init__(self, run: Run, axis: int | None = None, plane: int | None = None) -> None:
        self.box, self.observed, self.counts = run.box, run.observed.numpy(), run.survey.on_grid("counts")
        areas = [self.observed.sum(tuple({0, 1, 2} - {a})) for a in range(3)]
        require(axis in (None, 0, 1, 2), f"axis must be 0, 1 or 2, for x, y or z; not {axis!r}.")
        self.axis = max(range(3), key=lambda a: areas[a].max()) if axis is None else axis
        self.across, self.with_data = [a for a in range(3) if a != self.axis], np.flatnonzero(areas[self.axis])
        self.plane = int(areas[self.axis].argmax()) if plane is None else plane
        require(
            0 <= self.plane < self.box.shape[self.axis],
            f"plane is an index from 0 to {self.box.shape[self.axis] - 1}, not {plane}.",
        )
        low = np.subtract(self.box.corner, self.box.cell / 2)
        self.extent: Any = [end for a in self.across for end in (low[a], low[a] + self.box.size[a])]
        self.share = min(1, MOST_DOTS / max(1, self.counts.sum(tuple(self.across)).max()))

    def cut(self, grid: NDArray, plane: int) -> NDArray:
        """Rows run along the second of the other axes, as in an image."""
        return np.take(grid, plane, self.axis).T

    def place(self, plane: int) -> str:
        return f"{'xyz'[self.axis]} = {self.box.corner[self.axis] + plane * self.box.cell[self.axis]:.0f} Mpc/h"

    def galaxies(self, plane: int) -> NDArray:
        """Shares (2, n) of the slice's width and height. A run holds only counts, so each is anywhere in its voxel."""
        random, counts = np.random.default_rng(plane), self.cut(self.counts, plane).T
        cells = np.repeat(np.arange(counts.size), random.binomial(counts.ravel().round().astype(int), self.share))
        return (np.unravel_index(cells, counts.shape) + random.random((2, len(cells)))) / np.array(counts.shape)[
            :, None
        ]

    def figure(self, panels: list[Panel], columns: int) -> Figure:
        (left, right, bottom, top), rows = self.extent, len(panels) // columns
        height = min(5.0, (WIDTH / columns - 1.1) * (top - bottom) / (right - left))
        figure = Figure(figsize=(WIDTH, 0.6 + rows * (0.45 + max(height, 1.6))), layout="compressed")
        for axes, panel in zip(figure.subplots(rows, columns, sharex=True, sharey=True).flat, panels, strict=True):
            values = self.cut(panel.grid, self.plane)
            image = axes.imshow(values, origin="lower", extent=self.extent, interpolation="none", **panel.style)
            figure.colorbar(image, label=panel.unit, pad=0.02)
            axes.contour(
                self.cut(self.observed, self.plane),
                [0.5],
                origin="lower",
                extent=self.extent,
                colors="k",
                linewidths=0.7,
            )
            if panel.dots:
                x, y = self.galaxies(self.plane)
                axes.plot(
                    left + x * (right - left), bottom + y * (top - bottom), "k.", markersize=2.2, markeredgewidth=0
                )
            horizontal, vertical = (f"{'xyz'[a]} (Mpc/h)" for a in self.across)
            axes.set(title=panel.title, xlabel=horizontal, ylabel=vertical, xlim=(left, right), ylim=(bottom, top))
            axes.locator_params(nbins=5)
            axes.label_outer()
        backing = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 2}
        figure.axes[0].annotate(self.place(self.plane), (0, 0), (4, 5), "axes fraction", "offset points", bbox=backing)
        return figure


def density_panels(run: Run) -> list[Panel]:
    panels = []
    for field, title in TITLES.items():
        mean, std = run.mean(field).numpy(), run.std(field).numpy()
        limit = float(3 * np.sqrt(np.mean((mean**2 + std**2)[run.observed])))
        contrast = {"cmap": DIVERGING, "vmin": -limit, "vmax": limit}
        low, high = np.quantile(std.flat[:: 1 + std.size // 10**5], [0.001, 0.995]).tolist()
        if run.truth and run.has_true_fields:
            panels.append(Panel(f"{title}: truth", run.truth[field].numpy(), "δ", contrast))
        panels.append(Panel(f"{title}: mean", mean, "δ", contrast, dots=field == "density"))
        panels.append(Panel("Standard deviation", std, "σ(δ)", {"cmap": "viridis", "vmin": low, "vmax": high}))
    return panels


def density(run: Run, axis: int | None = None, plane: int | None = None) -> Figure:
    """The mean and standard deviation of the final and the initial density, with the galaxies and a mock's truth.

    The slice is the `plane`-th across `axis` (0, 1 or 2); by default, the one with most data.
    """
    panels = density_panels(run)
    return Slices(run, axis, plane).figure(panels, len(panels) // 2)


def velocity(run: Run, axis: int | None = None, plane: int | None = None) -> Figure:
    """The mean and standard deviation of the velocity, with its flow in the plane, and of its line-of-sight part."""
    slices, flow, radial = Slices(run, axis, plane), run.mean("velocity").numpy(), run.mean("radial_velocity").numpy()
    limit = float(np.abs(slices.cut(radial, slices.plane)).max())
    panels = [
        Panel("Mean velocity: speed and flow", np.linalg.norm(flow, axis=-1), "km/s", {"cmap": "YlOrBr", "vmin": 0}),
        Panel("Standard deviation in 3D", run.std("velocity").norm(dim=-1).numpy(), "km/s", {}),
        Panel("Mean line-of-sight velocity", radial, "km/s", {"cmap": DIVERGING, "vmin": -limit, "vmax": limit}),
        Panel("Standard deviation", run.std("radial_velocity").numpy(), "km/s", {}),
    ]
    figure, step = slices.figure(panels, 2), max(1, max(run.box.shape[a] for a in slices.across) // ARROWS)
    places = (run.box.axes()[a].ravel()[::step] for a in slices.across)
    figure.axes[0].quiver(*places, *(slices.cut(flow[..., a], slices.plane)[::step, ::step] for a in slices.across))
    return figure
