"""Gravity by a particle-mesh solver."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from torch import Tensor

from torchborg.box import Box
from torchborg.cosmology import Cosmology
from torchborg.errors import require
from torchborg.kernels.backend import Backend
from torchborg.kernels.displacement import WholeDisplacement
from torchborg.kernels.lattice import Lattice
from torchborg.kernels.pm import Evolve, Mesh
from torchborg.kernels.second_order import SecondOrder
from torchborg.nn.gravity import Gravity

MOST_STEPS = 1000


class PM(Gravity):
    """Drift-kick-drift steps that are even in the growth factor D, with the velocity u = dx/dD.

    Particles start on their second-order LPT paths. The kicks are BullFrog's (Rampf, List & Hahn 2025): however few
    they are, they keep to those paths on large scales. The gradient runs the steps backwards, so its memory does not
    grow with their number.

    On a light cone, the steps end at the epoch of the box's centre, and each particle drifts from there to its own.

    Args:
        steps: The number of kicks.
        mesh: Cells of the force mesh per voxel along each axis; by default as many as particles.
        sharpen: Whether the force is corrected for the smoothing by cloud-in-cell. By default it is, unless the mesh
            is finer than the lattice: it would then sharpen single particles.
        a_start: The scale factor at which LPT hands over. Earlier is not better: the mesh's errors then grow longer.

    `Gravity` has the other arguments.
    """

    options = ("steps", "mesh", "sharpen", "a_start")

    def __init__(
        self,
        box: Box,
        cosmology: Cosmology,
        steps: int = 10,
        supersampling: int = 2,
        mesh: int | None = None,
        sharpen: bool | None = None,
        a_start: float = 0.1,
        lightcone: bool | None = None,
        rsd: bool = True,
        a: float | None = None,
        region: Tensor | NDArray | None = None,
    ) -> None:
        super().__init__(box, cosmology, supersampling, lightcone, rsd, a, region)
        mesh = supersampling if mesh is None else mesh
        require(steps in range(1, MOST_STEPS + 1), f"steps must be 1 to {MOST_STEPS}, not {steps}.")
        require(mesh in range(1, 9), f"mesh counts the force's cells along a voxel: 1 to 8, not {mesh}.")
        require(
            max(mesh, supersampling) % min(mesh, supersampling) == 0,
            f"One of mesh={mesh} and supersampling={supersampling} must divide the other, or the lattice would move.",
        )
        require(np.prod(np.multiply(box.shape, mesh) + 1) < 2**31, f"mesh={mesh} is past the limit of 2³¹ cells.")
        require(0 < a_start < 1, f"a_start must lie between 0 and 1, not at {a_start}.")
        sharpen = mesh <= supersampling if sharpen is None else sharpen
        self.steps, self.mesh, self.sharpen, self.a_start = int(steps), int(mesh), sharpen, a_start

    def _solver(self, lattice: Lattice, like: Tensor) -> tuple[SecondOrder, Mesh]:
        second_order = SecondOrder(self.box, lattice.shape, self._amplitude, like, lattice.slabs)
        return second_order, Mesh(
            lattice, self.mesh, self.sharpen, *bullfrog(self.cosmology, *self._span(), self.steps), like
        )

    def _fields(self, modes: Tensor, backend: Backend) -> tuple[Tensor, ...]:
        lattice, (second_order, mesh) = self.plan(modes.real)
        psi = WholeDisplacement.apply(modes, lattice.transform, backend)
        return Evolve.apply(psi, second_order(modes, backend), mesh, backend)

    def _factors(self, a: NDArray) -> NDArray:
        """The fields are u, and x − q at the last kick."""
        growth, (first, last) = self.cosmology.growth(a), self.cosmology.growth(self._span())
        since_kick = growth - last + (last - first) / (2 * self.steps)
        return np.array([(since_kick, self.cosmology.growth_rate(a) * growth), (a**0, 0 * a)])

    def _span(self) -> tuple[float, float]:
        end = float(self._scale_factor(np.linalg.norm(np.add(self.box.corner, np.divide(self.box.size, 2)))))
        return min(self.a_start, end), end


def bullfrog(cosmology: Cosmology, start: float, end: float, steps: int) -> tuple[NDArray, NDArray]:
    """The `Mesh`'s start and steps between two scale factors. Each kick is u → α u + (1 − α) force / D.

    α is such that a particle on its second-order path, with u = Ψ + (dD₂/dD) Ψ₂, stays on it.
    """
    growth, width = np.linspace(cosmology.growth(start), cosmology.growth(end), steps + 1, retstep=True)
    a = np.array([brentq(lambda a, d=d: cosmology.growth(a) - d, start / 2, 1.01 * end) for d in growth])
    second = cosmology.second_growth(a)
    slope = second / growth * cosmology.second_growth_rate(a) / cosmology.growth_rate(a)
    first_at_kick, second_at_kick = growth[:-1] + width / 2, second[:-1] + slope[:-1] * width / 2
    force = second_at_kick / first_at_kick - first_at_kick  # its second-order part, over D
    alpha, drifts = (slope[1:] - force) / (slope[:-1] - force), np.pad(np.full(steps - 1, width), 1)
    # The first kick, whose α may be 0, is never undone.
    rows = [[alpha, (1 - alpha) / first_at_kick, drifts[1:]], [np.append(0, 1 / alpha[1:]), drifts[:-1], 0 * alpha]]
    return np.array([[first_at_kick[0], second_at_kick[0]], [1, slope[0]]]), np.transpose(rows, (2, 0, 1)).copy()
