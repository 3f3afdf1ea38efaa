"""Distances, growth and the linear power spectrum of a flat universe without radiation."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.interpolate import CubicSpline
from scipy.special import spherical_jn

from torchborg.errors import require
from torchborg.expansion import Expansion, Real, as_arrays, dark_over_matter

HUBBLE_DISTANCE = 2997.92458  # c / H₀ in Mpc/h
CMB_TEMPERATURE = 2.728  # K, the value with which Eisenstein & Hu made their fit
EARLIEST_SCALE_FACTOR = 0.02
HIGHEST_W = -0.3  # above it, dark energy would still matter when structure starts to grow


@dataclass(frozen=True)
class Cosmology:
    """A flat universe whose dark energy has w = w₀ + wₐ (1 − a); the defaults are Lavaux, Jasche & Leclercq's (2019).

    Methods take numbers or arrays and return float64 arrays. If `omega_m`, `w0`, `wa` or the argument is a tensor,
    all but `power` return a tensor that autograd can differentiate.
    """

    omega_m: Real = 0.2889
    omega_b: float = 0.048597
    h: float = 0.6774
    n_s: float = 0.9667
    sigma8: float = 0.8159
    w0: Real = -1.0
    wa: Real = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            require(getattr(value, "ndim", 0) == 0, f"The cosmology's {name} must be one number.")
        require(
            0 < self.omega_b < self.omega_m <= 1,
            f"The cosmology needs 0 < omega_b < omega_m ≤ 1, not {self.omega_b} and {self.omega_m}.",
        )
        require(0 < self.h < 2, f"The cosmology's h is H₀ in units of 100 km/s/Mpc; {self.h} is not.")
        require(0 < self.n_s < 2, f"The cosmology's n_s must lie between 0 and 2, not at {self.n_s}.")
        require(0 < self.sigma8 < np.inf, f"The cosmology's sigma8 must be positive, not {self.sigma8}.")
        require(
            all(-4 <= w <= HIGHEST_W for w in (self.w0, self.w0 + self.wa)),
            f"The cosmology's w0 and w0 + wa must be −4 to {HIGHEST_W}, not {self.w0:g} and {self.w0 + self.wa:g}.",
        )

    @property
    def has_tensors(self) -> bool:
        return as_arrays(self.omega_m, self.w0, self.wa)[0] is not np

    def hubble(self, a: Real) -> Real:
        """H(a) in km/s per Mpc/h."""
        _, (a, omega_m, w0, wa) = as_arrays(a, self.omega_m, self.w0, self.wa)
        return 100 * (omega_m / a**3 * (1 + dark_over_matter(a, omega_m, w0, wa))) ** 0.5

    def growth(self, a: Real) -> Real:
        """Linear growth factor D(a), with D(1) = 1."""
        a, first, today = self._series(a, "first", "first")
        return a * first / today

    def growth_rate(self, a: Real) -> Real:
        """f = dln D / dln a."""
        return self._series(a, "first_rate")[1][()]

    def second_growth(self, a: Real) -> Real:
        """D₂(a), which is −(3/7) D² while matter dominates."""
        a, second, today = self._series(a, "second", "first")
        return a**2 * second / today**2

    def second_growth_rate(self, a: Real) -> Real:
        """f₂ = dln D₂ / dln a."""
        return self._series(a, "second_rate")[1][()]

    def distance(self, a: Real) -> Real:
        """Comoving distance in Mpc/h to the epoch a = 1 / (1 + z)."""
        _, horizon, today = self._series(a, "horizon", "horizon")
        return HUBBLE_DISTANCE * (today - horizon)

    def scale_factor(self, distance: Real) -> Real:
        """The epoch seen at a comoving distance in Mpc/h: the inverse of `distance`."""
        xp, (distance, *_) = as_arrays(distance, self.omega_m, self.w0, self.wa)
        if xp is not np:  # a Newton step from the answer carries the derivatives
            a = distance.new_tensor(self._plain().scale_factor(distance.numpy(force=True)))
            return a + (self.distance(a) - distance) * a**2 * self.hubble(a).detach() / (100 * HUBBLE_DISTANCE)
        end = self._light_cone.x[-1]
        require(
            (furthest := np.max(distance, initial=0)) <= end,
            f"The light cone ends at {end:.0f} Mpc/h; {furthest:.0f} Mpc/h lies beyond it.",
        )
        return self._light_cone(distance)

    def power(self, k: ArrayLike) -> NDArray:
        """Linear matter power at a = 1 in (Mpc/h)³, for k > 0 in h/Mpc, normalised to σ₈."""
        plain = self._plain()
        return plain._amplitude * plain._power_shape(np.asarray(k, float))

    def _plain(self) -> "Cosmology":
        if not self.has_tensors:
            return self
        return Cosmology(*(x.item() for x in as_arrays(*(getattr(self, f.name) for f in fields(self)))[1]))

    def _series(self, a: Real, name: str, name_today: str = "first") -> list[Real]:
        """a, one series of the `Expansion` there, and another at a = 1."""
        _, (a,) = as_arrays(a)
        latest = a.max().item() if (a > 1).any() else 1.0
        kept = latest == 1 and not self.has_tensors  # a tensor may be changed in place, and its graph is used up
        found = self._expansion if kept else Expansion.solve(self.omega_m, self.w0, self.wa, latest)
        return as_arrays(a, found.at(getattr(found, name), a), found.at(getattr(found, name_today), 1.0))[1]

    def _power_shape(self, k: NDArray) -> NDArray:
        transfer = eisenstein_hu(k * self.h, self.omega_m * self.h**2, self.omega_b / self.omega_m)
        return k**self.n_s * transfer**2

    @cached_property
    def _expansion(self) -> Expansion:
        return Expansion.solve(self.omega_m, self.w0, self.wa, 1.0)

    @cached_property
    def _light_cone(self) -> CubicSpline:
        a = np.geomspace(1, EARLIEST_SCALE_FACTOR, 1024)
        return CubicSpline(self.distance(a), a)

    @cached_property
    def _amplitude(self) -> float:
        k = np.geomspace(1e-5, 1e2, 4096)
        return (self.sigma8 / top_hat_sigma(k, self._power_shape(k))) ** 2


def top_hat_sigma(k: NDArray, power: NDArray, radius: float = 8.0) -> float:
    """Rms contrast in spheres of a radius in Mpc/h: σ² = ∫ k³ P W²(kR) dln k / 2π²."""
    window = 3 * spherical_jn(1, k * radius) / (k * radius)
    return float(np.sqrt(np.trapezoid(k**3 * power * window**2, np.log(k)) / (2 * np.pi**2)))


def eisenstein_hu(k: NDArray, matter: float, baryon_share: float) -> NDArray:
    """Transfer function with baryon wiggles; the numbers are equations of Eisenstein & Hu (1998).

    Args:
        k: Wavenumbers in 1/Mpc, without h.
        matter: Ω_m h².
        baryon_share: Ω_b / Ω_m.
    """
    baryons, cold_share, theta = matter * baryon_share, 1 - baryon_share, CMB_TEMPERATURE / 2.7

    z_equality = 2.50e4 * matter / theta**4  # 2
    k_equality = 7.46e-2 * matter / theta**2  # 3
    drag_factor = 1 + 0.313 * matter**-0.419 * (1 + 0.607 * matter**0.674) * baryons ** (0.238 * matter**0.223)
    z_drag = 1291 * matter**0.251 / (1 + 0.659 * matter**0.828) * drag_factor  # 4
    r_equality, r_drag = (31.5e3 * baryons / theta**4 / z for z in (z_equality, 1 + z_drag))  # 5
    sound_log = np.log((np.sqrt(1 + r_drag) + np.sqrt(r_drag + r_equality)) / (1 + np.sqrt(r_equality)))
    sound_horizon = 2 / (3 * k_equality) * np.sqrt(6 / r_equality) * sound_log  # 6
    k_silk = 1.6 * baryons**0.52 * matter**0.73 * (1 + (10.4 * matter) ** -0.95)  # 7
    q, ks = k / (13.41 * k_equality), k * sound_horizon  # 10

    def pressureless(alpha: float, beta: float) -> NDArray:  # 19, 20
        log = np.log(np.e + 1.8 * beta * q)
        return log / (log + (14.2 / alpha + 386 / (1 + 69.9 * q**1.08)) * q**2)

    a1 = (46.9 * matter) ** 0.670 * (1 + (32.1 * matter) ** -0.532)
    a2 = (12.0 * matter) ** 0.424 * (1 + (45.0 * matter) ** -0.582)
    alpha_cold = a1**-baryon_share * a2 ** -(baryon_share**3)  # 11
    b1, b2 = 0.944 / (1 + (458 * matter) ** -0.708), (0.395 * matter) ** -0.0266
    beta_cold = 1 / (1 + b1 * (cold_share**b2 - 1))  # 12
    blend = 1 / (1 + (ks / 5.4) ** 4)  # 18
    cold = blend * pressureless(1, beta_cold) + (1 - blend) * pressureless(alpha_cold, beta_cold)  # 17

    y = z_equality / (1 + z_drag)
    root = np.sqrt(1 + y)
    suppression = y * (-6 * root + (2 + 3 * y) * np.log((root + 1) / (root - 1)))  # 15
    alpha_baryon = 2.07 * k_equality * sound_horizon * (1 + r_drag) ** -0.75 * suppression  # 14
    beta_baryon = 0.5 + baryon_share + (3 - 2 * baryon_share) * np.hypot(17.2 * matter, 1)  # 24
    phase = ks / np.cbrt(1 + (8.41 * matter**0.435 / ks) ** 3)  # 22, 23
    damped = alpha_baryon / (1 + (beta_baryon / ks) ** 3) * np.exp(-((k / k_silk) ** 1.4))
    baryon = (pressureless(1, 1) / (1 + (ks / 5.2) ** 2) + damped) * np.sin(phase) / phase  # 21

    return baryon_share * baryon + cold_share * cold  # 16
