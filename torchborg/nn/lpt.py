"""Gravity by Lagrangian perturbation theory (eq. 1–2)."""

import copy

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from torchborg.box import Box
from torchborg.cosmology import Cosmology
from torchborg.errors import require
from torchborg.kernels.backend import Backend
from torchborg.kernels.displacement import WholeDisplacement
from torchborg.kernels.lattice import Lattice
from torchborg.kernels.lpt import FusedLPT
from torchborg.kernels.second_order import SecondOrder
from torchborg.nn.gravity import Gravity


class LPT(Gravity):
    """x = q + D Ψ + D₂ Ψ₂, with Ψ = i k δ / k² and ∇·Ψ₂ = Σ_{i<j} (∂ᵢΨᵢ ∂ⱼΨⱼ − ∂ᵢΨⱼ ∂ⱼΨᵢ).

    `order` 1 leaves out Ψ₂: it is the Zel'dovich approximation, and skips the particles that cannot reach a `region`.
    `Gravity` has the other arguments.
    """

    options = ("order",)

    def __init__(
        self,
        box: Box,
        cosmology: Cosmology,
        order: int = 1,
        supersampling: int = 2,
        lightcone: bool | None = None,
        rsd: bool = True,
        a: float | None = None,
        region: Tensor | NDArray | None = None,
    ) -> None:
        super().__init__(box, cosmology, supersampling, lightcone, rsd, a, region)
        require(order in (1, 2), f"LPT has order=1 and order=2, not order={order}.")
        self.order = int(order)

    def share(self, index: int, count: int) -> "LPT":
        """One of `count` layers whose densities add up to this one's. Each moves only its slabs of particles."""
        slabs = self.box.shape[0] * self.supersampling
        require(count <= slabs // 4, f"{slabs} slabs of particles are too few for {count} ranks; each needs 4.")
        part = copy.copy(self)
        part._share, part._plan = (index, count), None
        return part

    def _solver(self, lattice: Lattice, like: Tensor) -> SecondOrder | None:
        return SecondOrder(self.box, lattice.shape, self._amplitude, like, lattice.slabs) if self.order == 2 else None

    def _fields(self, modes: Tensor, backend: Backend) -> tuple[Tensor, ...]:
        lattice, second_order = self.plan(modes.real)
        psi = WholeDisplacement.apply(modes, lattice.transform, backend)
        return (psi, second_order(modes, backend)) if second_order else (psi,)

    def _factors(self, a: NDArray) -> NDArray:
        own = self.cosmology
        orders = ((own.growth(a), own.growth_rate(a)), (own.second_growth(a), own.second_growth_rate(a)))
        return np.array([(growth, rate * growth) for growth, rate in orders[: self.order]])

    def _density(self, modes: Tensor, backend: Backend, softening: float) -> Tensor:
        if self.order == 2:
            return super()._density(modes, backend, softening)
        return FusedLPT.apply(modes, None, self.plan(modes.real)[0], backend, softening)
