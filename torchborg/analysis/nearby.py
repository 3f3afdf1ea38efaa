"""The observer's surroundings: the supergalactic plane, the observer's own motion, and the bulk flow."""

from typing import Any

import numpy as np
import torch
from astropy.coordinates import SkyCoord
from numpy.typing import NDArray
from scipy.ndimage import map_coordinates
from torch import Tensor

from torchborg.box import Box
from torchborg.runs.derived import Measure, StoredSample
from torchborg.runs.model import available
from torchborg.runs.run import Run
from torchborg.survey.sky import ROTATIONS

# Its rows are the axes SGX, SGY and SGZ, as equatorial vectors.
SUPERGALACTIC = SkyCoord([0, 90, 0], [0, 0, 90], unit="deg", frame="supergalactic").icrs.cartesian.xyz.value.T
NEAREST_DATA = 40.0  # Mpc/h from the observer, at most
PLANE_FIELDS = ("real_density", "radial_velocity", "streams")
SPHERES = 20


def is_nearby(run: Run) -> bool:
    """Whether the observer is inside the box, and the data come close."""
    inside = run.box.nearest_voxel([[0, 0, 0]])[0] >= 0
    return bool(inside and _distances(run.box)[run.observed.numpy()].min() < NEAREST_DATA)


def supergalactic_plane(run: Run) -> dict[str, Any]:
    """Real-space fields at SGZ = 0, out to the farthest data.

    Returns:
        axis: SGX, and also SGY, in Mpc/h. Each map is indexed [SGX, SGY], and is NaN outside the box.
        real_density, radial_velocity, streams: The `mean` and `std` of each.
        observed: Where there are data.
    """
    box, reach = run.box, _reach(run)
    axis = np.linspace(-reach, reach, 1 + 2 * round(2 * reach / box.cell.min()))
    points = axis[:, None, None] * SUPERGALACTIC[0] + axis[:, None] * SUPERGALACTIC[1]
    maps = {
        field: {"mean": interpolate(box, run.mean(field), points), "std": interpolate(box, run.std(field), points)}
        for field in PLANE_FIELDS
    }
    return {"axis": axis, "observed": interpolate(box, run.observed, points) > 0.5, **maps}


def local_flow(run: Run) -> dict[str, Any]:
    """Peculiar velocities in km/s, in the frame of the redshifts, over the stored samples.

    Returns:
        radius: Of spheres around the observer, in Mpc/h.
        observer: The flow at the origin.
        bulk: The volume average over each sphere.

    Each of the last two has the equatorial `mean` and `std`; the `speed` of that mean and its Galactic `l` and `b` in
    degrees; and the samples' scatter along it, `speed_std`, and across it, `angle_std` in degrees.
    """
    box, reach = run.box, _reach(run)
    radius = np.linspace(min(2 * box.cell.max(), reach), reach, SPHERES)
    shells = np.searchsorted(radius, _distances(box)).ravel()

    def in_spheres(values: Any = None) -> NDArray:
        return np.bincount(shells, values, SPHERES + 1)[:-1].cumsum()

    def prepare() -> Measure:
        sheet = run.model.velocities()

        def measure(sample: StoredSample) -> dict[str, Tensor]:
            parts = sheet(sample)["velocity"].unbind(-1)
            rows = [[*interpolate(box, v, np.zeros((1, 3))), *in_spheres(v.flatten()) / in_spheres()] for v in parts]
            flows = torch.tensor(rows).T
            return {"flow": flows, "square": flows[:, :, None] * flows[:, None]}

        return measure

    found = run.derived.moments("local_flow", run.stored(least=2), prepare)
    mean, std, count = found["flow"].mean.numpy(), found["flow"].std.numpy(), found["flow"].count
    speed = np.linalg.norm(mean, axis=1)
    along = np.einsum("ni,nij,nj->n", mean, found["square"].mean.numpy(), mean) / speed**2 - speed**2
    along = along.clip(0) * count / (count - 1)
    x, y, z = ROTATIONS["galactic"] @ mean.T
    values = {"mean": mean, "std": std, "speed": speed, "speed_std": np.sqrt(along)}
    values |= {"l": np.degrees(np.arctan2(y, x)) % 360, "b": np.degrees(np.arcsin(z / speed))}
    values["angle_std"] = np.degrees(np.arctan2(np.sqrt((np.square(std).sum(1) - along).clip(0)), speed))
    observer, bulk = ({name: rows[part] for name, rows in values.items()} for part in (0, slice(1, None)))
    return {"radius": radius, "observer": observer, "bulk": bulk}


def interpolate(box: Box, grid: Tensor, points: NDArray) -> NDArray:
    """Linearly, at positions (..., 3) in Mpc/h; NaN outside the box."""
    values = map_coordinates(
        grid.float(), np.moveaxis((points - box.corner) / box.cell, -1, 0), order=1, mode="nearest"
    )
    return np.where(box.nearest_voxel(points.reshape(-1, 3)).reshape(values.shape) >= 0, values, np.nan)


def _distances(box: Box) -> NDArray:
    return np.sqrt(sum(axis**2 for axis in box.axes()))


def _reach(run: Run) -> float:
    available(is_nearby(run), f"This needs the observer inside the box, and data within {NEAREST_DATA:g} Mpc/h.")
    return float(_distances(run.box)[run.observed.numpy()].max())
