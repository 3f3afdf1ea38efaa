"""The displacement Ψ = i k δ / k², or its derivatives, on another lattice by pruned FFTs; and the adjoint of that map.

Supersampling pads the spectrum with zeros, so each axis is transformed only over the lines that
hold something. After the pass along x, the x slabs are independent, and stream through small
buffers. The mean and the Nyquist planes, which have no derivative, displace nothing.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from torchborg.box import Box
from torchborg.kernels.backend import Array, Backend, backend_for, batches
from torchborg.kernels.modes import copies

Orders = tuple[tuple[int, int, int], ...]
GRADIENT: Orders = ((1, 0, 0), (0, 1, 0), (0, 0, 1))


class Displacement:
    """The whole-box half of the transform: from the modes of δ to a few fields of (x, k_y, k_z), and back.

    Args:
        box: The grid of the input.
        lattice: The shape of the output. A coarser one takes only the modes that it can hold.
        amplitude: What each mode of the input is multiplied by to become δ.
        slabs: The lattice's x slabs that are kept; by default all.
        orders: For each component, how often δ / k² is differentiated along x, y and z; equally often in all.
        derivative: What stands for each component of k in a derivative.
    """

    def __init__(
        self,
        box: Box,
        lattice: tuple[int, ...],
        amplitude: np.ndarray,
        like: Tensor,
        slabs: range | None = None,
        orders: Orders = GRADIENT,
        derivative: tuple[np.ndarray, ...] | None = None,
    ) -> None:
        self.shape, self.lattice, self.orders = box.shape, lattice, orders
        highest = [(min(sides) - 1) // 2 for sides in zip(box.shape, lattice, strict=True)]
        # The same slices pick the positive and negative frequencies of a padded and an unpadded axis.
        self.x_halves, self.y_halves = ((slice(h + 1), slice(-h, None)) for h in highest[:2])
        self.n_kz, order = highest[2] + 1, sum(orders[0])
        slabs = range(lattice[0]) if slabs is None else slabs
        self.slabs, self.is_whole = slice(slabs.start, slabs.stop), len(slabs) == lattice[0]
        self.plane_shape = (len(slabs), order + 1, box.shape[1], self.n_kz)
        self.field_shape = (len(slabs), len(orders), *lattice[1:])
        self.arena = backend_for(like).Arena()

        def constant(values: np.ndarray) -> Array:
            tensor = torch.tensor(values, dtype=like.dtype, device=like.device)
            return backend_for(like).view(tensor.to(like.dtype.to_complex()))

        k_squared, weights = box.wavenumbers()[..., : self.n_kz] ** 2, copies(box.shape)[: self.n_kz]
        k_squared[0, 0, 0] = np.inf
        self.green = constant(amplitude[..., : self.n_kz] / (k_squared * np.sqrt(weights * box.n_voxels)))
        self.green *= 1j**order
        self.conjugation = constant((-1) ** order * weights)  # of iⁿ; and a mode counts for its conjugate too
        kx, ky, kz = derivative or box.wavevectors()
        self.kx = constant(kx)
        self.across = [constant(ky[0] ** b * kz[0, :, : self.n_kz] ** c) if b + c else None for _, b, c in orders]

    def planes(self, backend: Backend, modes: Array) -> Array:
        """φ = iⁿ δ / k² times each power of kₓ, transformed along x: shape (slabs, powers, k_y, k_z)."""
        spectrum, powers = modes[..., : self.n_kz], self.plane_shape[1]
        planes = self.arena.empty(self.plane_shape, spectrum)

        def x_pass(rows: range) -> None:
            size = self._rows_per_batch(backend)
            buffers = backend.zeros((2 - self.is_whole, self.lattice[0], powers, size, self.n_kz), spectrum)
            for y in batches(rows, size):
                padded, lines = (buffers[i, :, :, : y.stop - y.start] for i in (0, -1))
                for x in self.x_halves:
                    backend.multiply(spectrum[x, y], self.green[x, y], out=padded[x, 0])
                    for power in range(1, powers):
                        backend.multiply(padded[x, power - 1], self.kx[x], out=padded[x, power])
                backend.fft(padded, 0, forward=False, out=planes[:, :, y] if self.is_whole else lines)
                if not self.is_whole:
                    planes[:, :, y] = lines[self.slabs]

        backend.in_parallel(x_pass, np.ones(self.shape[1]))
        return planes

    def planes_adjoint(self, backend: Backend, planes: Array) -> Array:
        """The cotangent of the modes from that of `planes`."""
        spectrum, powers = backend.zeros((*self.shape[:2], self.shape[2] // 2 + 1), planes), self.plane_shape[1]

        def x_pass(rows: range) -> None:
            size = self._rows_per_batch(backend)
            buffers = backend.zeros((2 - self.is_whole, self.lattice[0], powers, size, self.n_kz), planes)
            for y in batches(rows, size):
                padded, lines = (buffers[i, :, :, : y.stop - y.start] for i in (0, -1))
                if not self.is_whole:
                    lines[self.slabs] = planes[:, :, y]
                backend.fft(planes[:, :, y] if self.is_whole else lines, 0, forward=True, out=padded)
                for x in self.x_halves:
                    total = padded[x, -1]
                    for power in reversed(range(powers - 1)):
                        total = total * self.kx[x]
                        total += padded[x, power]
                    total *= self.conjugation
                    backend.multiply(total, self.green[x, y], out=spectrum[x, y, : self.n_kz])

        backend.in_parallel(x_pass, np.ones(self.shape[1]))
        return spectrum

    def fill(self, backend: Backend, modes: Array, out: Array, then: Callable[[slice], None] | None = None) -> Array:
        """The whole transform, into `out` of `field_shape`. `then` gets each batch of slabs while it is in cache."""
        planes = self.planes(backend, modes)

        def fill(slabs: range) -> None:
            stream = SlabStream(self, backend)
            for batch in batches(slabs, stream.size):
                stream.y_pass(planes[batch])
                stream.z_pass(slice(0, self.lattice[1]), out=out[batch])
                if then:
                    then(batch)

        backend.in_parallel(fill, np.ones(len(planes)))
        return out

    def fill_adjoint(self, backend: Backend, pull: Callable[[slice], Array]) -> Array:
        """The cotangent of the modes, given that of any batch of slabs."""
        planes = self.arena.empty(self.plane_shape, self.green)

        def fill(slabs: range) -> None:
            stream = SlabStream(self, backend)
            for batch in batches(slabs, stream.size):
                stream.adjoint(pull(batch), slice(0, self.lattice[1]), out=planes[batch])

        backend.in_parallel(fill, np.ones(len(planes)))
        return self.planes_adjoint(backend, planes)

    def _rows_per_batch(self, backend: Backend) -> int:
        return int(np.clip(backend.BATCH // (2 * self.lattice[0] * self.n_kz), 1, self.shape[1]))


class SlabStream:
    """The slab-by-slab half of the transform, with the buffers of one thread."""

    def __init__(self, transform: Displacement, backend: Backend) -> None:
        self.transform, self.backend = transform, backend
        (n_x, n_y, n_z), components = transform.lattice, len(transform.orders)
        self.size = int(np.clip(3 * backend.BATCH // (components * n_y * n_z), 1, n_x))
        # The padding stays zero from batch to batch, so a stream serves one direction only.
        self.padded = backend.zeros((self.size, components, n_y, transform.n_kz), transform.green)
        self.lines = backend.zeros((self.size, components, n_y, n_z // 2 + 1), transform.green)

    def y_pass(self, planes: Array) -> Array:
        """From some slabs' planes, the spectra along z of Ψ: shape (slabs, components, lattice y, k_z)."""
        transform, backend = self.transform, self.backend
        padded, lines = self.padded[: len(planes)], self.lines[: len(planes), ..., : transform.n_kz]
        for component, ((power, _, _), across) in enumerate(zip(transform.orders, transform.across, strict=True)):
            for y in transform.y_halves:
                if across is None:
                    padded[:, component, y] = planes[:, power, y]
                else:
                    backend.multiply(planes[:, power, y], across[y], out=padded[:, component, y])
        backend.fft(padded, 2, forward=False, out=lines)
        return lines

    def z_pass(self, rows: slice, out: Array) -> None:
        """After `y_pass`, write Ψ in Mpc/h of some rows into `out`: shape (slabs, components, rows, lattice z)."""
        self.backend.irfft(self.lines[: len(out), :, rows], out=out)

    def adjoint(self, pull: Array, rows: slice, out: Array) -> None:
        """Write into `out` the cotangent of some slabs' planes, from ∂L/∂Ψ on some of their rows."""
        transform, backend = self.transform, self.backend
        padded, lines = self.padded[: len(pull)], self.lines[: len(pull)]
        backend.rfft(pull, out=lines[:, :, rows])
        lines = lines[..., : transform.n_kz]
        lines[:, :, : rows.start] = lines[:, :, rows.stop :] = 0
        backend.fft(lines, 2, forward=True, out=padded)
        out[:, :, transform.y_halves[0].stop : transform.y_halves[1].start] = 0
        for y in transform.y_halves:
            begun = set()
            for component, ((power, _, _), across) in enumerate(zip(transform.orders, transform.across, strict=True)):
                term, total = padded[:, component, y], out[:, power, y]
                if across is None:  # it is alone in its power
                    total[...] = term
                elif power in begun:
                    total += backend.multiply(term, across[y], out=term)
                else:
                    backend.multiply(term, across[y], out=total)
                    begun.add(power)


class WholeDisplacement(torch.autograd.Function):
    """The modes of δ to Ψ on all the transform's slabs at once: shape (x, 3, y, z)."""

    @staticmethod
    def forward(ctx: Any, modes: Tensor, transform: Displacement, backend: Backend) -> Tensor:
        ctx.transform, ctx.backend = transform, backend
        psi = transform.arena.empty(transform.field_shape, backend.view(modes.real))
        return torch.as_tensor(transform.fill(backend, backend.view(modes), psi))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None, None]:
        pull = ctx.backend.view(cotangent)
        return torch.as_tensor(ctx.transform.fill_adjoint(ctx.backend, pull.__getitem__)), None, None
