"""Distances, growth and the linear power spectrum of flat ΛCDM without radiation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.interpolate import CubicSpline
from scipy.special import hyp2f1, spherical_jn

from torchborg.errors import require

HUBBLE_DISTANCE = 2997.92458  # c / H₀ in Mpc/h
CMB_TEMPERATURE = 2.728  # K, the value with which Eisenstein & Hu made their fit
EARLIEST_SCALE_FACTOR = 0.02


@dataclass(frozen=True)
class Cosmology:
    """A flat ΛCDM universe; the defaults are those of Lavaux, Jasche & Leclercq (2019).

    Methods take numbers or arrays and return float64 arrays.
    """

    omega_m: float = 0.2889
    omega_b: float = 0.048597
    h: float = 0.6774
    n_s: float = 0.9667
    sigma8: float = 0.8159

    def __post_init__(self) -> None:
        require(
            0 < self.omega_b < self.omega_m <= 1,
            f"The cosmology needs 0 < omega_b < omega_m ≤ 1, not {self.omega_b} and {self.omega_m}.",
        )
        require(0 < self.h < 2, f"The cosmology's h is H₀ in units of 100 km/s/Mpc; {self.h} is not.")
        require(0 < self.n_s < 2, f"The cosmology's n_s must lie between 0 and 2, not at {self.n_s}.")
        require(0 < self.sigma8 < np.inf, f"The cosmology's sigma8 must be positive, not {self.sigma8}.")

    def hubble(self, a: ArrayLike) -> NDArray:
        """H(a) in km/s per Mpc/h."""
        return 100 * np.sqrt(self.omega_m / np.asarray(a, float) ** 3 + 1 - self.omega_m)

    def growth(self, a: ArrayLike) -> NDArray:
        """Linear growth factor D(a), with D(1) = 1."""
        return self._growing_mode(a) / self._growing_mode(1.0)

    def growth_rate(self, a: ArrayLike) -> NDArray:
        """f = dln D / dln a = Ω_m(a) (5a / 2D − 3/2), where D → a at early times."""
        a = np.asarray(a, float)
        return (2.5 * a / self._growing_mode(a) - 1.5) / (1 + self._vacuum_over_matter(a))

    def distance(self, a: ArrayLike) -> NDArray:
        """Comoving distance in Mpc/h to the epoch a = 1 / (1 + z)."""
        return self._horizon(1.0) - self._horizon(a)

    def scale_factor(self, distance: ArrayLike) -> NDArray:
        """The epoch seen at a comoving distance in Mpc/h: the inverse of `distance`."""
        a = np.geomspace(1, EARLIEST_SCALE_FACTOR, 1024)
        table = self.distance(a)
        require(
            np.max(distance, initial=0) <= table[-1],
            f"The light cone ends at {table[-1]:.0f} Mpc/h; {np.max(distance):.0f} Mpc/h lies beyond it.",
        )
        return CubicSpline(table, a)(distance)

    def power(self, k: ArrayLike) -> NDArray:
        """Linear matter power at a = 1 in (Mpc/h)³, for k > 0 in h/Mpc, normalised to σ₈."""
        return self._amplitude * self._power_shape(np.asarray(k, float))

    def _vacuum_over_matter(self, a: ArrayLike) -> NDArray:
        return (1 / self.omega_m - 1) * np.asarray(a, float) ** 3

    def _growing_mode(self, a: ArrayLike) -> NDArray:
        return np.asarray(a, float) * hyp2f1(1 / 3, 1, 11 / 6, -self._vacuum_over_matter(a))

    def _horizon(self, a: ArrayLike) -> NDArray:
        """∫₀ᵃ c da / a²H in Mpc/h."""
        matter_only = 2 * HUBBLE_DISTANCE * np.sqrt(np.asarray(a, float) / self.omega_m)
        return matter_only * hyp2f1(1 / 6, 1 / 2, 7 / 6, -self._vacuum_over_matter(a))

    def _power_shape(self, k: NDArray) -> NDArray:
        transfer = eisenstein_hu(k * self.h, self.omega_m * self.h**2, self.omega_b / self.omega_m)
        return k**self.n_s * transfer**2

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
