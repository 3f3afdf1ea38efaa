"""What is tuned at each iteration of warm-up, and when warm-up ends."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchborg.runs.geometry import NAMES
from torchborg.sampling.kernel import Stage

HELD_ITERATIONS = 6  # about 200 gradients, in which the bias stays at its starting values
SETTLING_ITERATIONS = 18  # before an exact kernel's Metropolis test begins; at most 40% of the cap
TUNING_ITERATIONS = 30  # over which the gain falls to its floor, before warm-up may end
WATCHED = ("power", "log_likelihood", "linear_bias")
LARGEST_SHIFT = 1.5  # standard deviations; a steady drift shifts by √12


@dataclass(frozen=True)
class Warmup:
    """The schedule, for a cap of `most` iterations and a kernel that is exact or not."""

    most: int
    exact: bool

    @property
    def settling(self) -> int:
        return min(SETTLING_ITERATIONS, round(0.4 * self.most)) if self.exact else HELD_ITERATIONS

    def stage(self, iteration: int) -> Stage:
        progress = (iteration - self.settling) / min(TUNING_ITERATIONS, self.most - self.settling)
        return Stage(gain=1 / (1 + 5 * np.clip(progress, 0, 1).item()), settling=iteration < self.settling)

    def metric_weight(self, iteration: int) -> float:
        """Of a new Hessian, in a running mean that forgets the start. Later on, every third is enough."""
        if iteration < 2 * HELD_ITERATIONS:
            return 3 / (iteration + 3)
        return 0 if iteration % 3 else 8 / (iteration + 8)

    def is_over(self, traces: Mapping[str, Sequence[Any]]) -> bool:
        done = len(traces["power"])
        return done >= self.most or (done >= self.settling + TUNING_ITERATIONS and has_settled(traces))


def has_settled(traces: Mapping[str, Any]) -> bool:
    """Whether the initial power (Appendix D), likelihood, bias and cosmology are steady, and were so a while ago.

    A single test, repeated at every iteration, would soon pass by chance in the middle of a drift.
    """
    rows = np.column_stack([traces["power"], *(np.mean(traces[name], axis=1) for name in WATCHED[1:])])
    rows = np.column_stack([rows, *(traces[name] for name in NAMES if name in traces)])
    return _is_steady(rows) and _is_steady(rows[: len(rows) * 3 // 4])


def _is_steady(rows: NDArray) -> bool:
    """Whether the last two thirds are alike."""
    third = len(rows) // 3
    earlier, later = rows[-2 * third : -third], rows[-third:]
    scatter = np.sqrt((earlier.var(0, ddof=1) + later.var(0, ddof=1)) / 2)
    return bool((abs(earlier.mean(0) - later.mean(0)) <= LARGEST_SHIFT * scatter).all())
