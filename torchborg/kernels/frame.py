"""The table of constants that the particle kernels read; `physics.read_*` name its rows."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial.chebyshev import chebpts1
from numpy.typing import NDArray

from torchborg.box import Box

DEGREE = 11  # of the polynomials in distance
TINY = 1e-8  # (Mpc/h)²: a particle exactly at the observer has no line of sight

# From n distances in Mpc/h to each field's factors in a particle's move and flow: shape (fields, 2, n).
Factors = Callable[[NDArray], NDArray]


def frame_constants(box: Box, mass: float, factors: Factors | None = None) -> NDArray:
    """Constants for particles of one mass. The factors become polynomials, which vectorise where a table would not."""
    near, far = box.distance_range()
    nodes = chebpts1(DEGREE + 1)
    values = factors((near + far + (far - near) * nodes) / 2) if factors else np.empty(0)
    coefficients = np.linalg.solve(np.vander(nodes, increasing=True), values.reshape(-1, len(nodes)).T).T
    shape, size = np.array(box.shape), np.array(box.size)
    return np.vstack(
        [
            *(box.corner, 1 / box.cell, shape, 1 / shape, (-0.5, -0.5, -0.5)),
            *(size, 1 / size, (TINY, mass, 0)),
            *(((near + far) / 2, 2 / (far - near), 0), coefficients.reshape(-1, 3)),
        ]
    )
