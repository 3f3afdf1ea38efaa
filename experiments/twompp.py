"""The checks of docs/twompp.md, from a run of experiment=twompp or twompp_small. Nothing is tuned to them.

python experiments/twompp.py RUN MCXC.fits [PICTURE]
"""

import sys
import warnings

import numpy as np
from astropy.coordinates import SkyCoord
from astropy.table import Table
from common import print_row

import torchborg as tb
from torchborg.report.nearby_figures import LOCAL_GROUP
from torchborg.runs.run import Run

SUN, SUN_SPEED = SkyCoord(264.021, 48.253, unit="deg", frame="galactic"), 369.82 / 299792.458  # against the CMB
COMA, COMA_MASS = "RXC J1259.7+2756", "1.65 ± 0.41"  # within 10 Mpc/h, in 1e15 M☉/h (Geller, Diaferio & Kurtz 1999)


def clusters(run: Run, path: str) -> Table:
    """The 20 most massive within 150 Mpc/h, with redshifts in the CMB's frame."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the unit of its masses
        table = Table.read(path)
    table["place"] = SkyCoord(table["RAdeg"], table["DEdeg"])
    table["z"] = (1 + table["z"]) * (1 + SUN_SPEED * np.cos(table["place"].separation(SUN).rad)) - 1
    table = table[run.model.cosmology.distance(1 / (1 + np.array(table["z"]))) < 150]
    return table[np.argsort(-table["M500"])[:20]]


def main(folder: str, mcxc: str, picture: str | None = None) -> None:
    run = tb.open_run(folder)
    table = clusters(run, mcxc)
    found = run.at(table["place"], "density", table["z"])
    for row, own in zip(table, found, strict=True):
        print_row(f"{row['OName']} {row['AName']}", own["mean"], own["std"], "observed" * bool(own["observed"]))
    print_row("Over twice the posterior's standard deviation", np.sum(found["mean"] > 2 * found["std"]), digits=0)
    spread = float(run.mean("density")[run.observed].std())
    print_row(f"Over twice that of the mean field, {spread:.2f}", np.sum(found["mean"] > 2 * spread), digits=0)

    coma = table[np.char.strip(table["OName"].astype(str)) == COMA]
    masses = tb.analysis.mass_profiles(run, coma["place"], coma["z"], [10, *run.box.cell[0] * np.array([2, 3, 4])])
    print_row("Radius; Coma and its error", masses["radius"], masses["mean"] / 1e15, masses["std"] / 1e15)
    print_row("Random places and their scatter", *(value / 1e15 for value in masses["random"].values()))
    print_row("Published, within 10 Mpc/h", COMA_MASS)

    flow = tb.analysis.local_flow(run)
    ours, theirs = (
        SkyCoord(own["l"], own["b"], unit="deg", frame="galactic") for own in (flow["observer"], LOCAL_GROUP)
    )
    keys = ("speed", "speed_std", "l", "b", "angle_std")
    print_row(f"Observer: {', '.join(keys)}", [flow["observer"][key] for key in keys], digits=0)
    print_row("Degrees from the Local Group's motion", ours.separation(theirs).deg, digits=0)
    for index in (4, 9, 15):
        print_row(f"Within {flow['radius'][index]:.0f} Mpc/h", [flow["bulk"][key][index] for key in keys], digits=0)

    power = tb.analysis.initial_power(run)["footprint"]
    print_row(
        "k; power over the prior's; cosmic variance", power["k"], power["mean"], power["cosmic_variance"], digits=3
    )
    if picture:
        tb.figures.supergalactic(run).savefig(picture, dpi=80, pil_kwargs={"quality": 80})


if __name__ == "__main__":
    main(*sys.argv[1:])
