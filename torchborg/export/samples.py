"""Single samples: as the C++ BORG writes them, and as monofonIC reads them."""

import math
from dataclasses import asdict
from pathlib import Path

import h5py
import numpy as np

from torchborg.runs.derived import StoredSample
from torchborg.runs.model import UnavailableError
from torchborg.runs.run import Run
from torchborg.runs.store import replacing

BORG_COSMOLOGY = ["omega_r", "omega_k", "omega_m", "omega_b", "omega_q", "w", "n_s", "fnl", "wprime", "sigma8"]
BORG_COSMOLOGY += ["rsmooth", "h", "beta", "z0", "a0"]


def write_borg(run: Run, sample: StoredSample, path: Path) -> Path:
    """`s_hat_field` has the white noise's modes at unit variance, and `s_field` is that noise times √voxels / V."""
    run.model.require_one_box()
    box, traced, white = run.box, sample.traced, sample.field("white_noise").double().numpy()
    cosmology = asdict(own := run.model.cosmology) | {
        "omega_q": 1 - own.omega_m,
        "w": own.w0,
        "wprime": own.wa,
        "a0": 1,
    }
    scalars = {
        "s_field": white * math.sqrt(box.n_voxels) / math.prod(box.size),
        "s_hat_field": np.fft.rfftn(white, norm="ortho"),
        "BORG_final_density": sample.field("density").double().numpy(),
        "BORG_vobs": np.zeros(3),
        "cosmology": np.array(
            [tuple(cosmology.get(n, 0) for n in BORG_COSMOLOGY)], [(n, "f8") for n in BORG_COSMOLOGY]
        ),
        "hmc_Elh": [-float(traced["log_likelihood"].sum())],
        "hmc_Eprior": [np.square(white).sum() / 2],
        "hades_accept_count": [int(traced["acceptance"] > 0)],
        "hades_attempt_count": [1],
    }
    for key, values in (("N", box.shape), ("L", box.size), ("corner", box.corner)):  # BORG has them in its restart file
        scalars |= {f"{key}{axis}": [value] for axis, value in enumerate(values)}
    for index, parameters in enumerate(traced["parameters"]):
        scalars[f"galaxy_bias_{index}"] = np.append(1, parameters[:14]) if "Q" in traced else parameters
        scalars[f"galaxy_nmean_{index}"] = [float(traced["mean_density"][index]) if "mean_density" in traced else 1.0]
        scalars[f"catalog_foreground_coefficient_{index}"] = traced["foreground_per_map_unit"][index].astype(float)
    with replacing(path) as scratch, h5py.File(scratch, "w") as file:
        file.create_group("scalars").update(scalars)
    return path


def write_monofonic(run: Run, sample: StoredSample, path: Path) -> Path:
    """monofonIC takes only cubes, so a shorter side is extended with new, unconstrained noise."""
    run.model.require_one_box()
    box, side = run.box, max(run.box.shape)
    if np.ptp(box.cell) > 1e-6 * box.cell.max():
        raise UnavailableError(f"monofonIC needs cubic voxels, and this run's are {box.cell} Mpc/h.")
    cube = np.random.default_rng([run.settings["seed"], sample.chain, sample.number, 1]).standard_normal((side,) * 3)
    cube[tuple(slice(n) for n in box.shape)] = sample.field("white_noise").numpy()
    with replacing(path) as scratch, h5py.File(scratch, "w") as file:
        file["white_noise"] = cube
        file.attrs.update(BoxLength=side * box.cell[0], corner=box.corner, constrained=box.shape)
        file.attrs.update(run.settings["cosmology"])
    return path
