"""HEALPix maps in either frame, looked up by equatorial direction."""

from dataclasses import dataclass, replace
from functools import cached_property

import healpy
import numpy as np
from numpy.typing import NDArray

from torchborg.errors import require

# Each takes equatorial vectors into the frame.
ROTATIONS = {"equatorial": np.eye(3), "galactic": healpy.Rotator(coord="CG").mat}
FRAME_NAMES = dict.fromkeys(("c", "q", "celestial", "equatorial", "icrs"), "equatorial")
FRAME_NAMES |= dict.fromkeys(("g", "galactic"), "galactic")
NSIDE = 512  # to which masks are averaged: pixels of 7′, finer than the points in a BOSS voxel
SQUARE_DEGREES = np.degrees(1) ** 2  # in a steradian
SMALLEST_CAP = 0.05  # share of the area that a Galactic hemisphere needs to count as a cap


@dataclass(frozen=True, eq=False)
class SkyMap:
    """Values in RING order, in the "equatorial" or "galactic" frame."""

    values: NDArray
    frame: str = "equatorial"

    @property
    def nside(self) -> int:
        return healpy.get_nside(self.values)

    @property
    def area(self) -> float:
        """The integral of the map over the sky, in steradians."""
        return float(self.values.sum(dtype=float) * healpy.nside2pixarea(self.nside))

    @cached_property
    def footprint(self) -> NDArray:
        """Equatorial unit vectors (n, 3) of the pixels above zero."""
        return np.stack(healpy.pix2vec(self.nside, np.flatnonzero(self.values > 0)), -1) @ ROTATIONS[self.frame]

    def at(self, vectors: NDArray) -> NDArray:
        """The values towards equatorial vectors (..., 3) of any length."""
        return self.values[self.pixels_at(vectors)]

    def pixels_at(self, vectors: NDArray) -> NDArray:
        return pixels(self.nside, vectors if self.frame == "equatorial" else vectors @ ROTATIONS[self.frame].T)

    def at_least(self, nside: int) -> "SkyMap":
        """The same map in pixels no larger than those of an Nside."""
        if self.nside >= nside:
            return self
        centres = healpy.pix2vec(nside, np.arange(healpy.nside2npix(nside)))
        return replace(self, values=self.values[healpy.vec2pix(self.nside, *centres)])

    def caps(self) -> dict[str, "SkyMap"]:
        """The parts north and south of the Galactic plane, or the whole if it lies in one hemisphere."""
        north = np.zeros(len(self.values), bool)
        north[self.values > 0] = self.footprint @ ROTATIONS["galactic"][2] > 0
        if not SMALLEST_CAP < self.values[north].sum() / self.values.sum() < 1 - SMALLEST_CAP:
            return {"": self}
        return {name: replace(self, values=self.values * side) for name, side in (("north", north), ("south", ~north))}


def pixels(nside: int, vectors: NDArray) -> NDArray:
    """The RING pixels towards vectors (..., 3). The zero vector points along x."""
    x, y, z = np.moveaxis(vectors, -1, 0)
    return healpy.vec2pix(nside, x + 1e-30, y, z)


def nearest_nside(width: float) -> int:
    """The power of 2 whose pixels are nearest to a width in radians."""
    return 2 ** max(0, round(np.log2(healpy.nside2resol(1) / width)))


def frame_name(name: str, source: str) -> str:
    require(name.lower() in FRAME_NAMES, f"{source}: the frame must be equatorial or galactic, not {name!r}.")
    return FRAME_NAMES[name.lower()]


def cone_mask(radius: float, nside: int = 128, centre: list[float] | None = None) -> SkyMap:
    """A mock's footprint: the sky within a radius in degrees of [RA, Dec], by default the north Galactic pole."""
    require(
        centre is None or (len(centre) == 2 and abs(centre[0]) <= 360 and abs(centre[1]) <= 90),
        f"mock.centre must be [RA, Dec] in degrees, not {centre}.",
    )
    axis = ROTATIONS["galactic"][2] if centre is None else healpy.ang2vec(*centre, lonlat=True)
    values = np.zeros(healpy.nside2npix(nside))
    values[healpy.query_disc(nside, axis, np.radians(radius))] = 1
    return SkyMap(values)
