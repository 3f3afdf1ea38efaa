"""What the models of gravity share: a lattice of particles that is seen on the light cone, in redshift space."""

import copy
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from torchborg.box import Box
from torchborg.cosmology import Cosmology
from torchborg.errors import require
from torchborg.kernels import physics
from torchborg.kernels.backend import Backend, backend_for
from torchborg.kernels.frame import frame_constants
from torchborg.kernels.lattice import Lattice, PaintLattice
from torchborg.kernels.modes import to_modes
from torchborg.nn.linear import LinearField

SLAB_PARTICLES = 2**18  # about what stays in cache


class Gravity(nn.Module):
    """The linear density field at a = 1 to the final density contrast.

    Particles start on a lattice q. A model gives one or two vector fields Ψₙ on it, and their factors gₙ(a). The
    particles move to x = q + Σ gₙ Ψₙ with the velocity v = a H dx/dln a, are seen at s = x + (v·x̂) x̂ / aH, and are
    painted by cloud-in-cell. The layer works in the dtype and on the device of its input.

    Args:
        box: The grid of the input and the output.
        cosmology: Gives the growth and distances.
        supersampling: Particles per voxel along each axis.
        lightcone: Whether each particle stops at the epoch that is seen at its distance |q|.
            By default it does, unless `a` is given.
        rsd: Whether the density is in redshift space.
        a: The scale factor of all particles without a light cone; by default 1.
        region: A boolean grid. The result is that of the whole box on its true voxels and zero elsewhere.
    """

    region: Tensor | None
    options: tuple[str, ...] = ()  # the attributes that a model adds

    def __init__(
        self,
        box: Box,
        cosmology: Cosmology,
        supersampling: int,
        lightcone: bool | None,
        rsd: bool,
        a: float | None,
        region: Tensor | NDArray | None,
    ) -> None:
        super().__init__()
        lightcone = a is None if lightcone is None else lightcone
        require(supersampling in range(1, 9), f"supersampling must be 1 to 8, not {supersampling}.")
        require(a is None or not lightcone, "The light cone sets each particle's epoch: give it or a, not both.")
        require(a is None or 0 < a < np.inf, f"The scale factor a must be positive, not {a}.")
        require(np.prod(np.add(box.shape, 1)) < 2**31, f"A grid of {box.shape} is past the limit of 2³¹ voxels.")
        require(not cosmology.has_tensors, "Gravity takes a cosmology of plain numbers, and has no gradient in them.")
        self.box, self.cosmology, self.supersampling = box, cosmology, int(supersampling)
        self.lightcone, self.rsd, self.a = lightcone, rsd, 1.0 if a is None else a
        self._scale_factor(np.array(box.distance_range()))  # refuses a box that reaches past the light cone
        if region is not None:
            with torch.inference_mode(False):  # so that edits to it are counted
                region = torch.as_tensor(region).bool().clone()
            box.check_field(region.shape, "region")
        self.register_buffer("region", region, persistent=False)
        self._amplitude, self._share = np.ones(1), (0, 1)
        self._plan: tuple[tuple, tuple[Lattice, Any]] | None = None  # with what it was made for

    def forward(self, delta_linear: Tensor, softening: float = 0.0) -> Tensor:
        """`softening`, in Mpc/h, leaves the density as it is and smooths the gradient of its painting.

        The exact gradient jumps whenever a particle passes from one cell to the next. The softened
        one spreads each jump over that width, which suits a Hamiltonian integrator.
        """
        self.box.check_field(delta_linear.shape, "linear field")
        return self.of_modes(to_modes(delta_linear), softening)

    def of_modes(self, modes: Tensor, softening: float = 0.0) -> Tensor:
        """`forward` for a field that is already in Fourier space; see `torchborg.kernels.modes`."""
        modes = modes if torch.is_grad_enabled() else modes.detach()  # so that nothing is kept for a gradient
        return self._density(modes, backend_for(modes.real), float(softening))

    def particles(self, delta_linear: Tensor) -> tuple[Tensor, Tensor]:
        """Real-space positions in Mpc/h and peculiar velocities in km/s.

        Each has shape (n, 3), in the C order of the whole lattice, and is differentiable.
        """
        positions, velocities = zip(*self.particle_slabs(delta_linear), strict=True)
        return torch.cat(positions).view(-1, 3), torch.cat(velocities).view(-1, 3)

    def particle_slabs(self, delta_linear: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """`particles`, a few planes of constant Lagrangian x at a time: shape (planes, n_y, n_z, 3)."""
        self.box.check_field(delta_linear.shape, "linear field")
        fields = self._fields(to_modes(delta_linear), backend_for(delta_linear))
        x, y, z = (delta_linear.new_tensor(axis) for axis in self.box.axes(self.supersampling))
        constants = delta_linear.new_tensor(frame_constants(self.box, 1, self._with_velocities))
        planes = len(x) if delta_linear.is_cuda else max(1, SLAB_PARTICLES // (y.numel() * z.numel()))
        for own, *slabs in zip(x.split(planes), *(field.split(planes) for field in fields), strict=True):
            q, moving = (own, y, z), physics.motion((0, 0, 0), (0, 0))
            for index, slab in enumerate(slabs):
                moving = physics.further(moving, slab.unbind(1), physics.epoch(q, physics.read_cone(constants, index)))
            positions = physics.displace(q, moving[0], physics.read_space(constants))
            yield torch.stack(positions, -1), torch.stack(moving[1], -1)

    def after(self, linear: LinearField) -> Self:
        """A layer that takes white noise: the same as `self(linear(noise))`, with four FFTs fewer a gradient."""
        fused = copy.copy(self)
        fused._amplitude, fused._plan = linear.amplitude.numpy(), None
        return fused

    def plan(self, field: Tensor) -> tuple[Lattice, Any]:
        """The lattice and the model's own solver for this tensor's dtype and device, rounded once from float64."""
        region = None if self.region is None else (self.region.data_ptr(), self.region._version)
        names = ("box", "cosmology", "supersampling", "lightcone", "rsd", "a", *self.options)
        purpose = (field.dtype, field.device, region, *(getattr(self, name) for name in names))
        if self._plan is None or self._plan[0] != purpose:
            parts = (self._amplitude, self._as_seen, self.region, self._share)
            lattice = Lattice(self.box, self.supersampling, *parts, field)
            self._plan = purpose, (lattice, self._solver(lattice, field))
        return self._plan[1]

    def extra_repr(self) -> str:
        own = "".join(f"{name}={getattr(self, name)}, " for name in (*self.options, "supersampling"))
        epoch = "lightcone=True" if self.lightcone else f"a={self.a}"
        region = "" if self.region is None else f", region={self.region.float().mean():.0%} of the box"
        return f"shape={self.box.shape}, {own}{epoch}, rsd={self.rsd}{region}"

    def _solver(self, lattice: Lattice, like: Tensor) -> Any:
        """What a model keeps from call to call."""
        raise NotImplementedError

    def _fields(self, modes: Tensor, backend: Backend) -> tuple[Tensor, ...]:
        """Each Ψₙ in Mpc/h: shape (x, 3, y, z)."""
        raise NotImplementedError

    def _factors(self, a: NDArray) -> NDArray:
        """Each gₙ and dgₙ/dln a: shape (fields, 2, len(a))."""
        raise NotImplementedError

    def _density(self, modes: Tensor, backend: Backend, softening: float) -> Tensor:
        return PaintLattice.apply(*self._fields(modes, backend), self.plan(modes.real)[0], backend, softening)

    def _scale_factor(self, distance: Any) -> NDArray:
        return self.cosmology.scale_factor(distance) if self.lightcone else np.full_like(distance, self.a)

    def _as_seen(self, distance: NDArray) -> NDArray:
        return self._factors(self._scale_factor(distance)) * [[1], [self.rsd]]

    def _with_velocities(self, distance: NDArray) -> NDArray:
        a = self._scale_factor(distance)
        return self._factors(a) * [np.ones_like(a), a * self.cosmology.hubble(a)]
