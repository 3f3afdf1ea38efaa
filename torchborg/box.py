"""Geometry of the periodic grid."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from torchborg.errors import require


@dataclass(frozen=True)
class Box:
    """A periodic grid in comoving equatorial coordinates, with the observer at the origin.

    Attributes:
        shape: Voxels along x, y and z.
        size: Side lengths in Mpc/h.
        corner: Centre of voxel [0, 0, 0] in Mpc/h.
    """

    shape: tuple[int, ...]
    size: tuple[float, ...]
    corner: tuple[float, ...] = (0.0, 0.0, 0.0)

    def __post_init__(self) -> None:
        for name in ("shape", "size", "corner"):
            values = getattr(self, name)
            require(
                np.shape(values) == (3,) and np.isfinite(values).all(),
                f"The box's {name} must be three finite numbers, not {values}.",
            )
        require(
            all(n >= 4 and n == int(n) for n in self.shape),
            f"The box's shape must be whole numbers of 4 or more, not {self.shape}.",
        )
        require(min(self.size) > 0, f"The box's size must be positive, not {self.size}.")
        object.__setattr__(self, "shape", tuple(map(int, self.shape)))
        object.__setattr__(self, "size", tuple(map(float, self.size)))
        object.__setattr__(self, "corner", tuple(map(float, self.corner)))

    @property
    def cell(self) -> NDArray:
        """Sides of a voxel in Mpc/h."""
        return np.divide(self.size, self.shape)

    @property
    def n_voxels(self) -> int:
        return math.prod(self.shape)

    @property
    def voxel_volume(self) -> float:
        """In (Mpc/h)³."""
        return float(self.cell.prod())

    def axes(self, supersampling: int = 1) -> tuple[NDArray, ...]:
        """Coordinates in Mpc/h of the voxel centres, or of a finer lattice; they broadcast to the grid."""
        return np.ix_(
            *(
                start + np.arange(n * supersampling) * cell / supersampling
                for start, n, cell in zip(self.corner, self.shape, self.cell, strict=True)
            )
        )

    def wavevectors(self) -> tuple[NDArray, ...]:
        """Components of k in h/Mpc; they broadcast to the shape of a field's `rfftn`."""
        transforms = (np.fft.fftfreq, np.fft.fftfreq, np.fft.rfftfreq)
        return np.ix_(*(2 * np.pi * f(n, cell) for f, n, cell in zip(transforms, self.shape, self.cell, strict=True)))

    def wavenumbers(self) -> NDArray:
        """|k| in h/Mpc for each mode of a field's `rfftn`."""
        kx, ky, kz = self.wavevectors()
        return np.sqrt(kx**2 + ky**2 + kz**2)

    def centres(self, voxels: NDArray) -> NDArray:
        """Positions (n, 3) in Mpc/h of voxels given by their index in the flattened grid."""
        return np.stack(np.unravel_index(voxels, self.shape), axis=-1) * self.cell + self.corner

    def nearest_voxel(self, positions: ArrayLike) -> NDArray:
        """Index in the flattened grid of the voxel nearest each position (n, 3); −1 outside the box."""
        index = np.floor((np.asarray(positions) - self.corner) / self.cell + 0.5).astype(np.int64)
        inside = ((index >= 0) & (index < self.shape)).all(axis=-1)
        return np.where(inside, np.ravel_multi_index(tuple(index.T), self.shape, mode="clip"), -1)

    def distance_range(self) -> tuple[float, float]:
        """Least and greatest distance in Mpc/h from the observer to [corner, corner + size]."""
        low, high = np.array(self.corner), np.add(self.corner, self.size)
        return math.hypot(*np.clip(0, low, high)), math.hypot(*np.maximum(-low, high))

    def check_field(self, shape: tuple[int, ...], name: str) -> None:
        """Refuse an array that does not lie on this grid."""
        require(tuple(shape) == self.shape, f"The {name} has shape {tuple(shape)}; the box has {self.shape}.")
