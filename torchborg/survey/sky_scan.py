"""Scanning projected counts for spots, stripes and edges that clustering cannot explain."""

import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import healpy
import numpy as np
from numpy.typing import NDArray
from scipy.special import exprel, xlogy

THRESHOLD = 5.0  # standard deviations; experiments/veto.py measures what it finds and what it costs
LEAST_CONTRAST = 0.15
WINDOWS = ((3, 3), (5, 5), (9, 9), (3, 21), (5, 25), (5, 75), (5, 135))  # width and length, in steps
SMOOTH = 0.0015  # times a width squared: the contrast that a wave of 30% and 60 steps gives, which patches absorb
ONE_SIDED = 0.25  # of the galaxies expected on one side of a stripe, below which its other side counts as empty
LONGEST = np.radians(60)
BELT = np.radians(45)  # windows lie along the parallels of each pole, up to this latitude

Window = tuple[int, int]


@dataclass(frozen=True)
class Find:
    """The pixels of a window and its margin, with its density over that around it."""

    pixels: NDArray
    window: Window
    centre: NDArray
    ratio: float
    significance: float
    rank: float


def contrast(ratio: NDArray) -> NDArray:
    """About ratio − 1, with tails no longer than a Gaussian's: clusters are lognormal, and voids gamma-distributed."""
    return np.where(ratio > 1, np.log(ratio.clip(1)), 3 * (np.cbrt(ratio) - 1))


def significance(ratio: NDArray, expected: NDArray, noise: float, allowed: float = 0.0) -> NDArray:
    """In standard deviations, of a count that is a ratio of the one expected, beyond an `allowed` contrast.

    `noise` is its variance over its mean. Few galaxies are not Gaussian, so the result is capped by the
    Poisson deviance, scaled to give a negative binomial's chance of an empty window.
    """
    deviance = 2 * (xlogy(ratio, ratio) - ratio + 1).clip(0) / exprel(np.log(noise))
    return np.minimum((abs(contrast(ratio)) - allowed) / np.sqrt(noise), np.sqrt(deviance)) * np.sqrt(expected)


def clustering_noise(window: Window, step: float, angular_power: Callable[[NDArray], NDArray]) -> float:
    """The mean of C(ℓ) in steradians, weighted by the response of a window less its surround."""
    across, along = (np.linspace(0, 8 * np.pi / (side * step), 257)[1::2] for side in window)
    inner, outer = (
        np.outer(np.sinc(across * width * step / (2 * np.pi)), np.sinc(along * length * step / (2 * np.pi)))
        for width, length in (window, _surround(window))
    )
    return float(np.average(angular_power(np.hypot(across[:, None], along)), weights=(inner - outer) ** 2))


def _surround(window: Window) -> Window:
    return 3 * window[0], window[1] + 2 * window[0]


class Belt(NamedTuple):
    """The pixels near a pole's equator, with their rows of latitude and columns of longitude."""

    pixels: NDArray
    rows: NDArray
    columns: NDArray

    @classmethod
    def around(cls, pole: NDArray, directions: NDArray, step: float) -> "Belt":
        east = np.cross(pole, directions.mean(0) + np.array([1e-3, 2e-3, 0]))  # the seam is opposite the survey
        east /= np.linalg.norm(east)
        inside = np.flatnonzero(abs(directions @ pole) < np.sin(BELT))
        x, y, z = np.stack([np.cross(east, pole), east, pole]) @ directions[inside].T
        rows, columns = (np.rint(angle / step).astype(np.int32) for angle in (np.arcsin(z), np.arctan2(y, x)))
        return cls(inside, rows - rows.min(initial=2**20), columns - columns.min(initial=2**20))

    def summer(self, values: NDArray) -> Callable[[Window], NDArray]:
        """A function that sums a map over a window around each pixel, from a table of summed areas."""
        table = np.zeros((self.rows.max() + 2, self.columns.max() + 2), values.dtype)
        np.add.at(table, (self.rows + 1, self.columns + 1), values[self.pixels])
        table, (n_rows, n_columns) = table.cumsum(0).cumsum(1), table.shape

        def sums(window: Window) -> NDArray:
            width, length = (side // 2 for side in window)
            low, high = ((self.rows + d).clip(0, n_rows - 1) * n_columns for d in (-width, width + 1))
            left, right = ((self.columns + d).clip(0, n_columns - 1) for d in (-length, length + 1))
            return table.take(high + right) - table.take(high + left) - table.take(low + right) + table.take(low + left)

        return sums

    def blamed(self, centre: int, window: Window, values: NDArray) -> NDArray:
        """True in a window and its margin. Of a stripe with data on one side only, either may be wrong: both go."""
        rows, along = self.rows - self.rows[centre], abs(self.columns - self.columns[centre]) <= window[1] // 2 + 1
        inner, outer = (width // 2 for width in (window[0], _surround(window)[0]))
        flanks = [values[self.pixels[along & (n > inner) & (n <= outer)]].imag.sum() for n in (rows, -rows)]
        one_sided = window[1] > window[0] and min(flanks) < ONE_SIDED * max(flanks)
        return along & (abs(rows) <= (outer if one_sided else inner) + 1)


class Comparison(NamedTuple):
    """Counts over those expected, in a window around each pixel and in its surround.

    Attributes:
        exposure: The count whose shot noise is that of their ratio; 0 where there is no surround to compare with.
    """

    inner: NDArray
    around: NDArray
    exposure: NDArray

    @classmethod
    def of(cls, sums: Callable[[Window], NDArray], window: Window) -> "Comparison":
        """The sums have counts as their real part and expected counts as their imaginary part."""
        inner = sums(window)
        around = sums(_surround(window)) - inner
        unusable = (inner.imag < 0.5) | (around.real < 0.5) | (around.imag < 0.5 * inner.imag)
        inner[unusable] = around[unusable] = 1 + 1j
        exposure = ~unusable * inner.imag * around.imag / (inner.imag + around.imag)
        return cls(inner.real.clip(0) / inner.imag, around.real / around.imag, exposure)

    @property
    def contrast(self) -> NDArray:
        return contrast(self.inner / self.around)


class Scan:
    """Compares the density in a rectangle around each pixel with that in a surround as wide as itself.

    A modulation that is smooth on that scale cancels; the patches absorb it.

    Args:
        directions: Unit vectors (n, 3) of equal pixels.
        step: The unit of the windows in radians, near the pixels' width.
    """

    def __init__(self, directions: NDArray, step: float) -> None:
        self.directions, self.step = directions, step
        self.windows = [window for window in WINDOWS if window[1] * step <= LONGEST]
        poles = (np.eye(3)[2], *np.stack(healpy.pix2vec(3, np.arange(54)), -1))  # ours, then a hemisphere of others
        self.belts = [belt for pole in poles if len((belt := Belt.around(pole, directions, step)).pixels)]

    def measured_noise(self, halves: NDArray, expected: NDArray, window: Window) -> float:
        """The counts' variance over their mean, from how the near and far halves differ: a fault on the sky cancels."""
        scores = []
        for belt in self.belts[::6]:
            near, far = (Comparison.of(belt.summer(half + 0.5j * expected), window) for half in halves)
            exposure = np.minimum(near.exposure, far.exposure)
            scores.append(((near.contrast - far.contrast) ** 2 * exposure / 2)[exposure > 0])
        pooled = np.concatenate(scores)
        return float(pooled.clip(0, 25 * np.median(pooled)).mean()) if len(pooled) else 0.0

    def finds(self, counts: NDArray, expected: NDArray, noises: dict[Window, float]) -> Iterator[Find]:
        """The strongest first. Each is taken out of the data, so that it cannot implicate its neighbours.

        `noises` has the variance of each window's count over its mean.
        """
        values, queue = counts + 1j * expected, [(-np.inf, index) for index in range(len(self.belts))]
        while queue:
            _, index = heapq.heappop(queue)
            if find := self._strongest(self.belts[index], values, noises):
                if not queue or find.rank >= -queue[0][0]:  # the others' ranks may be stale, but are seldom too low
                    values[find.pixels] = 0
                    yield find
                heapq.heappush(queue, (-find.rank, index))

    def _strongest(self, belt: Belt, values: NDArray, noises: dict[Window, float]) -> Find | None:
        sums, left, finds = belt.summer(values), values[belt.pixels] != 0, []
        for window, noise in noises.items():
            seen = Comparison.of(sums, window)
            scores = significance(seen.inner / seen.around, seen.exposure, noise, SMOOTH * window[0] ** 2)
            # Beside a stripe the contrast is high too. The side that is further from the mean is blamed first.
            blame = np.where(abs(seen.inner - 1) >= abs(seen.around - 1), 1, 0.25)
            ranks = scores * blame * (left & (abs(seen.contrast) > LEAST_CONTRAST) & (scores > THRESHOLD))
            if ranks[top := ranks.argmax()]:
                pixels = belt.pixels[left & belt.blamed(top, window, values)]
                centre, ratio = self.directions[belt.pixels[top]], seen.inner[top] / seen.around[top]
                finds.append(Find(pixels, window, centre, ratio, scores[top], ranks[top]))
        return max(finds, key=lambda find: find.rank, default=None)
