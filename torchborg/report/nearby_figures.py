"""The nearby Universe: the supergalactic plane, flows, and the masses of landmarks."""

from typing import Any

import numpy as np
from astropy.coordinates import SkyCoord

from torchborg import analysis
from torchborg.analysis.nearby import SUPERGALACTIC
from torchborg.report.style import DIVERGING, OUTSIDE, Figure, grid, plain
from torchborg.runs.model import available
from torchborg.runs.points import positions_of
from torchborg.runs.run import Run
from torchborg.settings import check_landmarks

Landmarks = dict[str, list[float]]
LOCAL_GROUP = {"speed": 620.0, "l": 271.9, "b": 29.6}  # against the CMB (Planck 2018 I)
BACKING = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
NEAR_PLANE = 0.2  # sine of the supergalactic latitude up to which a landmark is marked


def landmarks_of(run: Run, given: Landmarks | None) -> tuple[list[str], SkyCoord, Any]:
    """Names, directions and redshifts: of the run's landmarks and those given."""
    landmarks = (run.settings.get("landmarks") or {}) | (given or {})
    check_landmarks(landmarks)
    ra, dec, z = np.reshape([*landmarks.values()], (-1, 3)).T
    return [*landmarks], SkyCoord(ra, dec, unit="deg"), z


def supergalactic(run: Run, landmarks: Landmarks | None = None) -> Figure:
    """The mean and standard deviation of the density, the radial velocity and the number of streams at SGZ = 0."""
    found, (names, coords, redshifts) = analysis.supergalactic_plane(run), landmarks_of(run, landmarks)
    axis, limit = found["axis"], float(np.nanquantile(abs(found["radial_velocity"]["mean"]), 0.998))
    panels: list[tuple[str, Any, str, dict]] = [
        ("Mean density", np.log(2 + found["real_density"]["mean"]), "ln(2 + δ)", {"cmap": "magma_r", "vmin": 0}),
        (
            "Mean radial velocity",
            found["radial_velocity"]["mean"],
            "km/s",
            {"cmap": DIVERGING, "clim": (-limit, limit)},
        ),
        ("Mean number", found["streams"]["mean"], "streams", {"cmap": "Blues", "norm": "log"}),
        ("Standard deviation", found["real_density"]["std"], "σ(δ)", {"vmin": 0}),
        ("Standard deviation", found["radial_velocity"]["std"], "km/s", {"vmin": 0}),
        ("Standard deviation", found["streams"]["std"], "streams", {"vmin": 0}),
    ]
    figure, all_axes = grid(len(panels), 3, 3.6, sharex=True, sharey=True)
    for axes, (title, values, unit, style) in zip(all_axes, panels, strict=True):
        image = axes.pcolormesh(axis, axis, values.T, rasterized=True, **style)
        figure.colorbar(image, label=f"{title}: {unit}", location="top", shrink=0.85)
        axes.contour(axis, axis, found["observed"].T, [0.5], colors="k", linewidths=0.6)
        axes.plot(0, 0, "k+")
        axes.set(xlabel="SGX (Mpc/h)", ylabel="SGY (Mpc/h)", aspect=1, facecolor=OUTSIDE)
        axes.label_outer()
    places = positions_of(coords, redshifts, run.model.cosmology) @ SUPERGALACTIC.T
    for name, (x, y, z) in zip(names, places, strict=True):
        if abs(z) < NEAR_PLANE * np.hypot(x, y):
            arrow = {"arrowstyle": "-", "linewidth": 0.6}
            all_axes[0].annotate(
                plain(name), (x, y), (10, 12), textcoords="offset points", arrowprops=arrow, bbox=BACKING
            )
    return figure


def bulk_flow(run: Run) -> Figure:
    """The speed and direction of the flow within spheres. At radius 0 is the observer's, beside the Local Group's."""
    found = analysis.local_flow(run)
    radius, bulk, observer = found["radius"], found["bulk"], found["observer"]
    figure, all_axes = grid(3, 3, 3.0)
    labels = {"speed": "speed (km/s)", "l": "Galactic l (deg)", "b": "Galactic b (deg)"}
    for axes, (name, label) in zip(all_axes, labels.items(), strict=True):
        values, errors = (
            np.append(observer[key], bulk[key]) for key in (name, "speed_std" if name == "speed" else "angle_std")
        )
        if name != "speed":  # the scatter is shared between two directions
            errors /= np.sqrt(2) * np.cos(np.radians(np.append(observer["b"], bulk["b"]) * (name == "l")))
        values = np.unwrap(values, period=360) if name == "l" else values
        axes.plot(radius, values[1:], label="within the sphere")
        axes.fill_between(radius, (values - errors)[1:], (values + errors)[1:], alpha=0.25)
        axes.errorbar(0, values[0], errors[0], fmt="o", label="at the observer")
        axes.plot(0, LOCAL_GROUP[name], "k*", markersize=11, label="Local Group against the CMB", zorder=3)
        axes.set(xlabel="radius (Mpc/h)", ylabel=label)
    all_axes[0].set_ylim(bottom=0)
    figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return figure


def landmark_masses(run: Run, landmarks: Landmarks | None = None) -> dict[str, Any]:
    names, coords, redshifts = landmarks_of(run, landmarks)
    available(names, "Name some places first: +landmarks.NAME=[RA,Dec,z].")
    return {"names": names, **analysis.mass_profiles(run, coords, redshifts)}


def masses(run: Run, landmarks: Landmarks | None = None) -> Figure:
    """The mass within spheres around the run's landmarks, more as `{name: [RA, Dec, z]}`, and random places."""
    found = landmark_masses(run, landmarks)
    figure, all_axes = grid(len(found["names"]), 3, 3.0, sharex=True, sharey=True)
    for index, (axes, name) in enumerate(zip(all_axes, found["names"], strict=True)):
        own = {key: found[key][index] for key in ("mean", "std")}
        for label, mass, colour in (("at random places", found["random"], "0.4"), ("at the landmark", own, "C3")):
            low, high = np.maximum(mass["mean"] - mass["std"], mass["mean"] / 10), mass["mean"] + mass["std"]
            axes.loglog(found["radius"], mass["mean"], color=colour, label=label)
            axes.fill_between(found["radius"], low, high, color=colour, alpha=0.25, linewidth=0)
        axes.axvspan(found["radius"][0], 2 * run.box.cell.max(), color="0.93", zorder=0, label="under two voxels")
        axes.set(title=plain(name) + " (outside the data)" * (not found["observed"][index]), xlabel="radius (Mpc/h)")
        axes.set(ylabel="enclosed mass (M☉/h)" * (index % 3 == 0), xlim=found["radius"][[0, -1]], xscale="linear")
    figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return figure
