"""A run's fields at places on the sky."""

from typing import TYPE_CHECKING

import numpy as np
from astropy.coordinates import SkyCoord
from astropy.table import Table
from numpy.typing import ArrayLike, NDArray

from torchborg.cosmology import Cosmology
from torchborg.errors import require

if TYPE_CHECKING:
    from torchborg.runs.run import Run


def table_at(run: "Run", coords: SkyCoord, field: str, redshift: ArrayLike | None) -> Table:
    voxels = run.box.nearest_voxel(positions_of(coords, redshift, run.model.cosmology))
    columns = {}
    for name, grid in (("mean", run.mean(field)), ("std", run.std(field))):
        columns[name] = grid.flatten(0, 2).numpy()[voxels]
        columns[name][voxels < 0] = np.nan
    units = dict.fromkeys(columns, "km/s") if "velocity" in field else None
    return Table(
        columns | {"observed": run.observed.numpy().flat[voxels] & (voxels >= 0), "in_box": voxels >= 0}, units=units
    )


def positions_of(coords: SkyCoord, redshift: ArrayLike | None, cosmology: Cosmology) -> NDArray:
    """Equatorial and comoving, in Mpc/h: shape (n, 3)."""
    require(isinstance(coords, SkyCoord), f"The places must be an astropy SkyCoord, not {type(coords).__name__}.")
    vectors = coords.icrs.cartesian.xyz.reshape(3, -1).T
    has_distance = vectors.unit.is_equivalent("Mpc")
    require(has_distance == (redshift is None), "Give either a SkyCoord with comoving distances, or redshift=.")
    if has_distance:
        positions = vectors.to_value("Mpc") * cosmology.h
    else:
        z = np.ravel(np.asarray(redshift, float))
        require(
            len(z) == len(vectors) or 1 in (len(z), len(vectors)),
            f"There are {len(vectors)} places and {len(z)} redshifts.",
        )
        require(((z >= 0) & (z < 1000)).all(), "Every redshift must be from 0 to 1000.")
        positions = vectors.value * cosmology.distance(1 / (1 + z))[:, None]
    require(np.isfinite(positions).all(), "Every place must be finite.")
    return positions
