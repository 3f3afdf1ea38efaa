"""Distance and growth in a flat universe of matter and dark energy, as Chebyshev series.

The series are in y = √a / (1 + √a), in which all three are smooth from a = 0 on. Collocation makes each differential
equation one linear solve, which NumPy or PyTorch can do, and autograd can follow.
"""

import sys
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import NDArray

TERMS = 48  # good to 1e-12 up to a = 1
Real = Any  # a number, an array or a tensor


def as_arrays(*values: Real) -> tuple[Any, list[Real]]:
    """NumPy and the values as float64 arrays; or PyTorch and tensors, if one of them is a tensor."""
    torch: Any = sys.modules.get("torch")  # reading a survey does not import it
    for value in values if torch else ():
        if torch.is_tensor(value):
            return torch, [torch.as_tensor(x, dtype=torch.float64, device=value.device) for x in values]
    return np, [np.asarray(x, float) for x in values]


def dark_over_matter(a: Real, omega_m: Real, w0: Real, wa: Real) -> Real:
    """ρ_DE / ρ_m for the equation of state w = w₀ + wₐ (1 − a)."""
    return (1 / omega_m - 1) * a ** (-3 * (w0 + wa)) * np.e ** (3 * wa * (a - 1))


class Expansion(NamedTuple):
    """The coefficients of each series, which holds from a = 0 to `latest`.

    Attributes:
        horizon: ∫₀ᵃ da / a²E in Hubble distances, where E = H / H₀.
        first, second: D / a and D₂ / a², which start at 1 and −3/7.
        first_rate, second_rate: dln D / dln a and dln D₂ / dln a.
    """

    latest: float
    horizon: Real
    first: Real
    first_rate: Real
    second: Real
    second_rate: Real

    @classmethod
    def solve(cls, omega_m: Real, w0: Real, wa: Real, latest: float) -> "Expansion":
        """With ′ = d / dln a, D″ + (2 + E′/E) D′ = (3/2) Ω_m(a) D, and D₂ obeys the same with D₂ − D² on the right."""
        nodes, *matrices = _collocation()
        top = latest**0.5 / (1 + latest**0.5)
        xp, arrays = as_arrays(omega_m, w0, wa, top * (nodes + 1) / 2, np.eye(TERMS), *matrices)
        omega_m, w0, wa, y, identity, to_series, derivative, integral = arrays
        a = (y / (1 - y)) ** 2
        matter = 1 / (1 + dark_over_matter(a, omega_m, w0, wa))
        drag = 0.5 - 1.5 * (w0 + wa * (1 - a)) * (1 - matter)
        slope = (y * (1 - y) / top)[:, None] * derivative

        def equation(power: int) -> Real:
            """The operator on a factor of a to that power."""
            prime = slope + power * identity
            return prime @ prime + drag[:, None] * prime - 1.5 * matter[:, None] * identity

        at_start = (to_series[::2].sum(0) - to_series[1::2].sum(0))[None]  # it replaces the first node's equation
        first = xp.linalg.solve(xp.concatenate([at_start, equation(1)[1:]]), identity[0])
        second = xp.linalg.solve(equation(2), -1.5 * matter * first**2)
        horizon = top * integral @ ((matter / omega_m) ** 0.5 / (1 - y) ** 2)
        values = (horizon, first, 1 + slope @ first / first, second, 2 + slope @ second / second)
        return cls(latest, *(to_series @ value for value in values))

    def at(self, series: Real, a: Real) -> Real:
        """Clenshaw's recurrence."""
        _, (series, a) = as_arrays(series, a)
        twice = 4 * (1 + self.latest**-0.5) * a**0.5 / (1 + a**0.5) - 2
        later, last = 0, 0
        for index in range(TERMS - 1, 0, -1):
            later, last = series[index] + twice * later - last, later
        return series[0] + twice / 2 * later - last


@cache
def _collocation() -> tuple[NDArray, ...]:
    """Nodes inside (−1, 1), and the matrices from values there to their series, derivative, and integral from −1."""
    nodes = chebyshev.chebpts1(TERMS)
    to_series = np.linalg.inv(chebyshev.chebvander(nodes, TERMS - 1))
    series = (chebyshev.chebder(to_series), chebyshev.chebint(to_series, lbnd=-1))
    return nodes, to_series, *(chebyshev.chebval(nodes, each).T for each in series)
