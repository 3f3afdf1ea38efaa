"""A linear power spectrum from a CLASS or CAMB table."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.interpolate import CubicSpline

from torchborg.cosmology import top_hat_sigma
from torchborg.errors import InputError, existing_file, require

SIZE_LIMIT = 20 * 2**20  # bytes; real tables have a few thousand rows


@dataclass(frozen=True, eq=False)
class PowerTable:
    """P(k) in (Mpc/h)³ at z = 0 for k in h/Mpc, splined in the logarithms and never extrapolated."""

    k: NDArray
    power: NDArray
    source: str

    def __call__(self, k: ArrayLike) -> NDArray:
        require(
            self.k[0] <= np.min(k) and np.max(k) <= self.k[-1],
            f"{self.source} covers k = {self.k[0]:.3g} to {self.k[-1]:.3g} h/Mpc, "
            f"but the box needs {np.min(k):.3g} to {np.max(k):.3g}.",
        )
        return np.exp(CubicSpline(np.log(self.k), np.log(self.power))(np.log(k)))

    @property
    def sigma8(self) -> float:
        k = np.geomspace(self.k[0], self.k[-1], 4096)
        return top_hat_sigma(k, self(k))


def read_power_table(path: str | Path) -> PowerTable:
    """Read two columns, k in h/Mpc and P(k) in (Mpc/h)³, below any comments, title and header."""
    file = existing_file(path, "power table")
    require(file.stat().st_size <= SIZE_LIMIT, f"{file} is past the limit of 20 MB for a power table.")
    rows: list[list[float]] = []
    for number, line in enumerate(file.read_text("utf-8-sig", errors="replace").splitlines(), start=1):
        place = f"{file}, line {number}"
        redshift = re.search(r"at redshift z=([\d.]+)", line)
        require(not redshift or not redshift[1].strip("0."), f"{place}: the spectrum must be that at z = 0.")
        fields = re.findall(r"""[^\s,;|"']+""", line.partition("#")[0])
        try:
            row = [float(field) for field in fields]
        except ValueError:
            if rows or re.fullmatch(r"[-+.]?\d[-+.\deEdD]*", fields[0]):
                raise InputError(f"{place}: {line.strip()[:60]!r} is not a row of numbers, k and P(k).") from None
            continue
        if row:
            require(
                len(row) == 2,
                f"{place}: expected k and P(k), with decimal points, but found {len(row)} numbers.",
            )
            require(all(0 < x < np.inf for x in row), f"{place}: k and P(k) must be positive and finite.")
            require(not rows or row[0] > rows[-1][0], f"{place}: k must rise from row to row, in the first column.")
            rows.append(row)
    require(len(rows) >= 4, f"{file} holds {len(rows)} rows of k and P(k) as UTF-8 text; it needs 4 or more.")
    k, power = np.transpose(rows)
    return PowerTable(k, power, str(file))
