"""The mass around given places, beside the same measurement at random ones."""

import hashlib
from typing import Any

import numpy as np
import torch
from astropy.coordinates import SkyCoord
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import KDTree
from torch import Tensor

from torchborg.box import Box
from torchborg.errors import require
from torchborg.runs.derived import Measure, StoredSample
from torchborg.runs.points import positions_of
from torchborg.runs.run import Run

CRITICAL_DENSITY = 2.77537e11  # M☉/h per (Mpc/h)³
RANDOM_PLACES = 200
RADII = (1, 1.5, 2, 2.5, 3, 4, 5, 6)  # voxels, by default


def mass_profiles(
    run: Run, coords: SkyCoord, redshift: ArrayLike | None = None, radii: ArrayLike | None = None
) -> dict[str, Any]:
    """The mass in M☉/h within real-space spheres, from the particles of each stored sample.

    The places are as in `Run.at`. One that is given by its `redshift` is first moved along its line of sight, by the
    velocity of the matter that is seen within a voxel of it.

    Returns:
        radius: In Mpc/h; `resolved` says which are two voxels or more.
        mean, std: Shape (places, radii). They are NaN for a place outside the box.
        observed: For each place, whether its voxel has data.
        random: The `mean` and `std` over the samples and over 200 random places in the footprint.
        uniform: The mass at the mean density.
    """
    box, places, cosmology = run.box, positions_of(coords, redshift, run.model.cosmology), run.model.cosmology
    radius = np.multiply(RADII, box.cell.max()) if radii is None else np.ravel(np.asarray(radii, float))
    radius = radius[radius < min(box.size) / 2] if radii is None else radius
    require(
        len(radius) and ((radius > 0) & (radius < min(box.size) / 2)).all(),
        f"The radii must lie between 0 and half the box, {min(box.size) / 2:g} Mpc/h.",
    )
    random, voxels = np.random.default_rng(0), box.nearest_voxel(places)
    others = box.centres(random.choice(np.flatnonzero(run.observed), RANDOM_PLACES))
    centres = np.vstack([places, others + (random.random(others.shape) - 0.5) * box.cell])
    density, shifted = CRITICAL_DENSITY * cosmology.omega_m, redshift is not None and run.model.space != "real space"

    def prepare() -> Measure:
        particles = run.model.particles()

        def measure(sample: StoredSample) -> dict[str, Tensor]:
            x, v = (t.numpy() for t in particles(sample))
            a = cosmology.scale_factor(np.linalg.norm(centres, axis=1))
            real = to_real_space(box, centres, x, v, a * cosmology.hubble(a)) if shifted else centres
            masses = torch.tensor(count_within(box, x, real, radius) * density * np.prod(box.size) / len(x))
            given, rest = masses[: len(places)], masses[len(places) :]
            return {"given": given, "random": torch.stack([rest.mean(0), rest.square().mean(0)])}

        return measure

    key = hashlib.sha256(np.concatenate([places.ravel(), radius, [shifted]]).tobytes()).hexdigest()[:16]
    found = run.derived.moments(f"masses_{key}", run.stored(least=2), prepare)
    (mean, square), inside = found["random"].mean.numpy(), np.where(voxels >= 0, 1, np.nan)[:, None]
    return {
        "radius": radius,
        "resolved": radius >= 2 * box.cell.max(),
        "mean": found["given"].mean.numpy() * inside,
        "std": found["given"].std.numpy() * inside,
        "observed": run.observed.numpy().flat[voxels] & (voxels >= 0),
        "random": {"mean": mean, "std": np.sqrt(square - mean**2)},
        "uniform": density * 4 / 3 * np.pi * radius**3,
    }


def count_within(box: Box, positions: NDArray, centres: NDArray, radii: NDArray) -> NDArray:
    """The particles within each radius of each centre in the periodic box: shape (centres, radii)."""
    tree = _tree(box, positions)
    return np.column_stack([tree.query_ball_point(centres - box.corner, r, return_length=True) for r in radii])


def to_real_space(box: Box, seen: NDArray, positions: NDArray, velocities: NDArray, expansion: NDArray) -> NDArray:
    """Places in redshift space, less the mean shift of the particles that appear within a voxel of each.

    `expansion` is a H at each place, in km/s per Mpc/h.
    """
    tree, size, real = _tree(box, positions), np.array(box.size), seen.copy()
    reach = box.cell.max() + np.abs(velocities).max() / expansion.min()
    for index, (place, rate) in enumerate(zip(seen, expansion, strict=True)):
        near, outward = tree.query_ball_point(place - box.corner, reach), place / (np.linalg.norm(place) or 1)
        shifts = velocities[near] @ outward / rate
        gaps = (positions[near] - place + size / 2) % size - size / 2 + shifts[:, None] * outward
        if (appear := np.linalg.norm(gaps, axis=1) < box.cell.max()).any():
            real[index] -= shifts[appear].mean() * outward
    return real


def _tree(box: Box, positions: NDArray) -> KDTree:
    inside = (positions - box.corner) % box.size % box.size  # twice, as a tiny negative rounds to the size itself
    return KDTree(inside, leafsize=64, compact_nodes=False, balanced_tree=False, boxsize=box.size)
