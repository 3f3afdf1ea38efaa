"""Galaxy catalogues: sky positions, redshifts and weights."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import healpy
import numpy as np
from numpy.typing import NDArray

from torchborg.errors import InputError, require
from torchborg.settings import Columns
from torchborg.survey.files import first_table

Column = Callable[[str], NDArray]


@dataclass(frozen=True, eq=False)
class Galaxies:
    """Equatorial unit vectors (n, 3), redshifts, and weights with the formula that gave them."""

    directions: NDArray
    redshifts: NDArray
    weights: NDArray
    weight_formula: str

    def __len__(self) -> int:
        return len(self.redshifts)

    def __getitem__(self, rows: NDArray) -> "Galaxies":
        return Galaxies(self.directions[rows], self.redshifts[rows], self.weights[rows], self.weight_formula)


def read_galaxies(path: str | Path, columns: Columns, weights: list[str] | None = None) -> Galaxies:
    """Read a FITS catalogue with angles in degrees. Column names match in any case.

    The weight is the product of the `weights` columns; by default, that of BOSS or DESI.
    """
    with first_table(path, "galaxy catalogue") as table:
        names = {name.strip().upper(): name for name in table.columns.names}
        require(len(table.data), f"{path} holds no galaxies.")

        def column(name: str, low: float = 0, high: float = np.inf) -> NDArray:
            require(
                name.upper() in names,
                f"{path} has no column {name}. Its columns are {', '.join(names.values())}.",
            )
            stored = table.data[names[name.upper()]]
            require(
                stored.ndim == 1 and stored.dtype.kind in "fiu",
                f"{path}: column {name} must hold one number a row.",
            )
            values = stored.astype(float)
            bad = np.flatnonzero(~(np.isfinite(values) & (values >= low) & (values <= high)))
            if len(bad):
                bounds = f" from {low:g} to {high:g}" if high < np.inf else ", not negative" * (low == 0)
                raise InputError(
                    f"{path}, row {bad[0] + 1}: {name} is {values[bad[0]]:g}, and must be a finite number"
                    f"{bounds}. Rows like it: {len(bad)}."
                )
            return values

        ra, dec = column(columns.ra, -360, 360), column(columns.dec, -90, 90)
        for name in (columns.ra, columns.dec):
            unit = table.columns[names[name.upper()]].unit or "deg"
            require(unit.lower().startswith("deg"), f"{path}: column {name} is in {unit}, not in degrees.")
        redshifts = column(columns.z, -np.inf)
        product, formula = _weights(column, set(names), weights)
    return Galaxies(healpy.ang2vec(ra, dec, lonlat=True), redshifts, product * np.ones(len(ra)), formula)


def _weights(column: Column, names: set[str], chosen: list[str] | None) -> tuple[NDArray, str]:
    """WEIGHT_FKP is never chosen: it serves a power spectrum estimator, not a likelihood."""
    if chosen is None:
        if {"WEIGHT_SYSTOT", "WEIGHT_CP", "WEIGHT_NOZ"} <= names:
            missed = np.maximum(column("WEIGHT_CP") + column("WEIGHT_NOZ") - 1, 0)
            return column("WEIGHT_SYSTOT") * missed, "WEIGHT_SYSTOT × (WEIGHT_CP + WEIGHT_NOZ − 1)"
        chosen = ["WEIGHT"] if "WEIGHT" in names else [n for n in ("WEIGHT_SYSTOT", "WEIGHT_NN") if n in names]
    return np.prod([column(name) for name in chosen], axis=0), " × ".join(chosen) or "none"
