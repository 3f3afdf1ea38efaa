"""The table that takes particles from a trial cosmology's space, through redshift, onto the fiducial one's grid.

Its rows, which `physics.read_warp` reads:

    0–2    The trial box is the grid's times a stretch, plus a shift; and 1 / stretch.
    3–4    Quadratics in distance that are added to the factors of the move and of the flow.
    5–8    Quintics in distance: the grid's distance over the trial one, and a particle's mass.
    9–12   Their slopes per Mpc/h.
"""

import numpy as np
from numpy.polynomial import chebyshev, polynomial
from numpy.typing import NDArray

from torchborg.box import Box
from torchborg.cosmology import Cosmology

STRETCH, SHIFT, INVERSE, MOVE, FLOW = range(5)
NODES = 16


def warp_table(
    box: Box, fiducial: Cosmology, trial: Cosmology, points: NDArray, changes: NDArray, mass: float
) -> NDArray:
    """The stretch and shift are those that come closest to the true map at some points (n, 3) of the grid.

    The lattice and the field then stay nearly in place as the cosmology changes, which lets a sampler move it.

    Args:
        changes: To the two factors, at each point: shape (2, n).
        mass: Of a particle on the grid.
    """
    near, far = box.distance_range()
    middle, half = (near + far) / 2, (far - near) / 2
    distances = np.linalg.norm(points, axis=1).clip(1e-3)
    places = points * (trial.distance(fiducial.scale_factor(distances)) / distances)[:, None]
    shift, stretch = np.transpose([polynomial.polyfit(x, y, 1) for x, y in zip(points.T, places.T, strict=True)])

    on_grid = middle + half * chebyshev.chebpts1(NODES)
    a = fiducial.scale_factor(on_grid)
    true = trial.distance(a)
    volume = (on_grid / true) ** 2 * trial.hubble(a) / fiducial.hubble(a)  # on the grid, over that in the trial space
    quintics = polynomial.polyfit(
        (true - middle) / half, np.stack([on_grid / true, mass * stretch.prod() * volume], 1), 5
    )
    slopes = np.pad(polynomial.polyder(quintics) / half, ((0, 1), (0, 0)))
    quadratics = polynomial.polyfit((distances - middle) / half, changes.T, 2)
    return np.vstack([stretch, shift, 1 / stretch, quadratics.T, quintics.T.reshape(4, 3), slopes.T.reshape(4, 3)])
