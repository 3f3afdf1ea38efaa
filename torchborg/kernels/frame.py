"""The table of constants that the particle kernels read; `physics.read_*` name its rows."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from numpy.typing import NDArray

from torchborg.box import Box

DEGREE = 11  # of the polynomials in distance for D and f
TINY = 1e-8  # (Mpc/h)²: a particle exactly at the observer has no line of sight

Profile = Callable[[NDArray], NDArray]


def frame_constants(box: Box, mass: float, growth: Profile = np.ones_like, rate: Profile = np.zeros_like) -> NDArray:
    """Constants for particles of one mass, given D and f as functions of distance in Mpc/h.

    D and f become polynomials, which vectorise where a table would not.
    """
    near, far = box.distance_range()

    def coefficients(profile: Profile) -> NDArray:
        series = Chebyshev.interpolate(profile, DEGREE, (near, far))
        powers = series.convert(domain=(near, far), kind=Polynomial).coef
        return np.pad(powers, (0, DEGREE + 1 - len(powers))).reshape(-1, 3)

    shape, size = np.array(box.shape), np.array(box.size)
    return np.vstack(
        [
            *(box.corner, 1 / box.cell, shape, 1 / shape, (-0.5, -0.5, -0.5)),
            *(size, 1 / size, (TINY, mass, 0)),
            *(((near + far) / 2, 2 / (far - near), 0), coefficients(growth), coefficients(rate)),
        ]
    )
