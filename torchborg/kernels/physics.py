"""What happens to one particle, stated once for Numba, Triton and tensors.

A vector is a tuple of three components. The functions hold no numeric literals, because Numba
would widen float32 to float64 at each one; every constant comes from `frame.py`.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any

from torch import abs, floor, sqrt

Real = Any  # a number in Numba, a block in Triton, a tensor in PyTorch
Vector = Any  # three Reals


def vector_at(constants: Any, row: int) -> Vector:
    """One row of the (n, 3) table of constants. Each back end replaces this with its own load."""
    return constants[row, 0], constants[row, 1], constants[row, 2]


def read_grid(constants: Any) -> Any:
    """Corner, 1 / cell, shape, 1 / shape and −1/2: what `locate` needs."""
    return (
        vector_at(constants, 0),
        vector_at(constants, 1),
        vector_at(constants, 2),
        vector_at(constants, 3),
        vector_at(constants, 4),
    )


def read_space(constants: Any) -> Any:
    """Corner, size, 1 / size, and (a tiny length², particle mass, 0): what `observe` needs."""
    return vector_at(constants, 0), vector_at(constants, 5), vector_at(constants, 6), vector_at(constants, 7)


def read_cone(constants: Any) -> Any:
    """The range of distances, and the coefficients of D and f on it: what `epoch` needs."""
    return (
        vector_at(constants, 8),
        (vector_at(constants, 9), vector_at(constants, 10), vector_at(constants, 11), vector_at(constants, 12)),
        (vector_at(constants, 13), vector_at(constants, 14), vector_at(constants, 15), vector_at(constants, 16)),
    )  # fmt: skip


def dot(a: Vector, b: Vector) -> Real:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def scaled(factor: Real, a: Vector) -> Vector:
    return factor * a[0], factor * a[1], factor * a[2]


def advanced(a: Vector, factor: Real, b: Vector) -> Vector:
    """a + factor · b."""
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


def wrapped(x: Vector, low: Vector, period: Vector, inverse_period: Vector) -> Vector:
    """x moved by whole periods into [low, low + period)."""
    return (
        x[0] - period[0] * floor((x[0] - low[0]) * inverse_period[0]),
        x[1] - period[1] * floor((x[1] - low[1]) * inverse_period[1]),
        x[2] - period[2] * floor((x[2] - low[2]) * inverse_period[2]),
    )


def quadratic(t: Real, c: Vector) -> Real:
    return c[0] + t * (c[1] + t * c[2])


def polynomial(t: Real, c: Any) -> Real:
    """A polynomial of degree 11, from its coefficients in rising order, three at a time."""
    cube = t * t * t
    high = quadratic(t, c[2]) + cube * quadratic(t, c[3])
    return quadratic(t, c[0]) + cube * (quadratic(t, c[1]) + cube * high)


def epoch(q: Vector, cone: Any) -> Any:
    """Growth D and growth rate f when the light cone crosses the Lagrangian position q (eq. 2)."""
    t = (sqrt(dot(q, q)) - cone[0][0]) * cone[0][1]
    return polynomial(t, cone[1]), polynomial(t, cone[2])


def displace(q: Vector, psi: Vector, growth: Real, space: Any) -> Vector:
    """x = q + DΨ (eq. 1), wrapped into the box."""
    return wrapped(advanced(q, growth, psi), space[0], space[1], space[2])


def observe(q: Vector, psi: Vector, growth: Real, rate: Real, space: Any) -> Vector:
    """The position in redshift space, s = x + f D (Ψ·x̂) x̂."""
    x = displace(q, psi, growth, space)
    return advanced(x, rate * growth * dot(psi, x) / (dot(x, x) + space[3][0]), x)


def observe_adjoint(q: Vector, psi: Vector, growth: Real, rate: Real, space: Any, pull: Vector) -> Vector:
    """∂L/∂Ψ from pull = ∂L/∂s. The line of sight moves with the particle."""
    x = displace(q, psi, growth, space)
    inverse_square = growth / (dot(x, x) + space[3][0])
    radial, lever = dot(psi, x) * inverse_square, rate * dot(pull, x) * inverse_square
    direct = scaled(growth + growth * rate * radial, pull)
    return advanced(advanced(direct, lever - lever * (radial + radial), x), lever * growth, psi)


def locate(s: Vector, first_plane: Real, grid: Any) -> Any:
    """The voxel just below s on each axis, with x counted from `first_plane`, and how far past it s is."""
    u = ((s[0] - grid[0][0]) * grid[1][0], (s[1] - grid[0][1]) * grid[1][1], (s[2] - grid[0][2]) * grid[1][2])
    below = (floor(u[0]), floor(u[1]), floor(u[2]))
    voxel = wrapped((below[0] - first_plane, below[1], below[2]), grid[4], grid[2], grid[3])
    return voxel, (u[0] - below[0], u[1] - below[1], u[2] - below[2])


def split(mass: Real, t: Real) -> Any:
    upper = mass * t
    return mass - upper, upper


def cloud_weights(mass: Real, t: Vector) -> Any:
    """The cloud-in-cell shares of the eight voxels around a particle, in C order."""
    x = split(mass, t[0])
    low, high = split(x[0], t[1]), split(x[1], t[1])
    a, b, c, d = split(low[0], t[2]), split(low[1], t[2]), split(high[0], t[2]), split(high[1], t[2])
    return a[0], a[1], b[0], b[1], c[0], c[1], d[0], d[1]


def lerp(low: Real, high: Real, t: Real) -> Real:
    return low + t * (high - low)


def cloud_slope(v: Any, t: Vector) -> Vector:
    """Gradient in t of the values v of eight voxels, summed with `cloud_weights`."""
    a, b = lerp(v[0], v[1], t[2]), lerp(v[2], v[3], t[2])
    c, d = lerp(v[4], v[5], t[2]), lerp(v[6], v[7], t[2])
    along_z = lerp(lerp(v[1] - v[0], v[3] - v[2], t[1]), lerp(v[5] - v[4], v[7] - v[6], t[1]), t[0])
    return lerp(c - a, d - b, t[1]), lerp(b - a, d - c, t[0]), along_z


def neighbour_share(t: Real, inverse_width: Real, grid: Any) -> Real:
    """On one axis, the share of a softened slope that comes from the nearer neighbouring cell, if positive.

    It is 1/2 on the face between them, and 0 at half the softening width from it.
    """
    half = -grid[4][0]
    return half - (half - abs(t - half)) * inverse_width


def cloud_pull(slope: Vector, mass: Real, grid: Any) -> Vector:
    """∂L/∂s from `cloud_slope`."""
    return mass * grid[1][0] * slope[0], mass * grid[1][1] * slope[1], mass * grid[1][2] * slope[2]


def compiled(jit: Callable[[Any], Any], **primitives: Any) -> dict[str, Any]:
    """The functions above, passed through a compiler and bound to its `abs`, `floor`, `sqrt` and `vector_at`."""
    scope = dict(globals())
    for name, function in globals().items():
        if getattr(function, "__module__", None) == __name__ and function is not compiled:
            scope[name] = jit(FunctionType(function.__code__, scope, name))
    scope.update(primitives)
    return scope
