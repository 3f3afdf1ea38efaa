"""The checks of docs/boss_like.md, and the README's pictures, from a run of experiment=boss_like and its report.

python experiments/boss_like.py RUN [FOLDER FOR THE PICTURES]
"""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import healpy
import numpy as np
import torch
from common import print_row

import torchborg as tb
from torchborg.analysis.sky import cap_of
from torchborg.kernels.modes import copies
from torchborg.report.slice_figures import Slices, density_panels
from torchborg.runs.model import directions
from torchborg.runs.run import Run

K_RANGE = (0.005, 0.2)  # h/Mpc


def power(summary: dict) -> None:
    found = {key: np.array(value) for key, value in summary["initial_power"]["footprint"].items()}
    inside = (found["k"] > K_RANGE[0]) & (found["k"] < K_RANGE[1])
    allowed = np.maximum(0.1, 2 * found["cosmic_variance"])
    print_row("k", found["k"][inside], digits=4)
    print_row("Power over the prior's", found["mean"][inside], digits=3)
    print_row("Allowed difference", allowed[inside])


def anisotropy(run: Run, low: float = 0.02, high: float = 0.05) -> None:
    """The same power in one band, with the modes weighted by cos² and by sin² of their angle to the line of sight."""
    k, outward = run.box.wavenumbers(), directions(run.box)[run.observed]
    band = (k > low) & (k < high)
    filters = [torch.tensor(band * axis / k.clip(low), dtype=torch.float32) for axis in run.box.wavevectors()]
    share, found = (band * copies(run.box.shape)).sum() / run.box.n_voxels, []
    for sample in run.stored()[::8]:
        spectrum = 1j * torch.fft.rfftn(sample.field("white_noise"))
        vectors = torch.stack([torch.fft.irfftn(spectrum * own)[run.observed] for own in filters], -1)
        along, whole = (vectors * outward).sum(1).square().mean() / share, vectors.square().sum(1).mean() / share
        found.append([3 * along, 1.5 * (whole - along)])
    print_row(f"Power at k = {low}–{high}, along and across the line of sight", np.mean(found, 0), digits=3)


def bias(summary: dict) -> None:
    for sample in ("lowz", "cmass"):
        north, south = (summary["bias_by_redshift"][f"{sample}_{cap}"] for cap in ("north", "south"))
        gaps = np.subtract(north["mean"], south["mean"]) / np.hypot(north["std"], south["std"])
        print_row(
            f"{sample}: z; north and its error; south and its error", *north.values(), south["mean"], south["std"]
        )
        print_row("North less south, in σ", gaps, digits=1)


def excesses(run: Run) -> None:
    """The mean amplitude of the systematic maps in two regions, over that of the northern cap south of Dec 28°."""
    maps = tb.analysis.systematic_maps(run)
    for catalogue in filter(lambda c: cap_of(c).endswith("north"), run.survey.catalogues):
        amplitude = maps[catalogue.name]["mean"]
        ra, dec = healpy.pix2ang(healpy.get_nside(amplitude), np.arange(len(amplitude)), lonlat=True)
        regions = ((dec > 28) & (ra > 140), (dec > 28) & (ra < 140))
        ratios = [np.nanmean(amplitude[region]) / np.nanmean(amplitude[dec < 28]) for region in regions]
        print_row(f"{catalogue.name}: north of Dec 28°, at RA over and under 140°", ratios)


def pictures(run: Run, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    panels = [replace(panel, dots=False) for panel in density_panels(run)[:2]]
    Slices(run).figure(panels, 2).savefig(
        folder / "density.jpg", dpi=100, bbox_inches="tight", pil_kwargs={"quality": 80}
    )
    shutil.copy(run.folder / "report/lensing.png", folder)


def main(folder: Path, images: Path | None = None) -> None:
    run, summary = tb.open_run(folder), json.loads((folder / "report/summary.json").read_text())
    power(summary)
    anisotropy(run)
    bias(summary)
    excesses(run)
    print_row("Kurtosis of the mean convergence", summary["convergence"]["excess_kurtosis"])
    print_row("Planck", [summary["lensing"][key] for key in ("amplitude", "amplitude_error", "significance")])
    if images:
        pictures(run, images)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
