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


def read_cone(constants: Any, field: int) -> Any:
    """The range of distances, and the coefficients on it of one field's two factors: what `epoch` needs."""
    return (
        vector_at(constants, 8),
        read_polynomial(constants, 9 + 8 * field),
        read_polynomial(constants, 13 + 8 * field),
    )


def read_polynomial(constants: Any, row: int) -> Any:
    low = (vector_at(constants, row), vector_at(constants, row + 1))
    return low[0], low[1], vector_at(constants, row + 2), vector_at(constants, row + 3)


def dot(a: Vector, b: Vector) -> Real:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def scaled(factor: Real, a: Vector) -> Vector:
    return factor * a[0], factor * a[1], factor * a[2]


def plus(a: Vector, b: Vector) -> Vector:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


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
    """A field's factors in the move and in its rate d/dln a, when the light cone crosses the Lagrangian position q.

    For Ψ they are D and f D (eq. 2).
    """
    t = (sqrt(dot(q, q)) - cone[0][0]) * cone[0][1]
    return polynomial(t, cone[1]), polynomial(t, cone[2])


def motion(psi: Vector, factors: Any) -> Any:
    """The move x − q (eq. 1) and the flow v / aH, both in Mpc/h."""
    return scaled(factors[0], psi), scaled(factors[1], psi)


def further(moving: Any, psi: Vector, factors: Any) -> Any:
    """A motion with that of another field added."""
    return advanced(moving[0], factors[0], psi), advanced(moving[1], factors[1], psi)


def motion_adjoint(pulls: Any, factors: Any) -> Vector:
    return advanced(scaled(factors[0], pulls[0]), factors[1], pulls[1])


def displace(q: Vector, move: Vector, space: Any) -> Vector:
    """x, wrapped into the box."""
    return wrapped(plus(q, move), space[0], space[1], space[2])


def redshifted(x: Vector, flow: Vector, space: Any) -> Vector:
    """The position in redshift space, s = x + (flow · x̂) x̂."""
    return advanced(x, dot(flow, x) / (dot(x, x) + space[3][0]), x)


def redshifted_adjoint(x: Vector, flow: Vector, space: Any, pull: Vector) -> Any:
    """∂L/∂x and ∂L/∂flow from pull = ∂L/∂s. The line of sight moves with the particle."""
    square = dot(x, x) + space[3][0]
    radial, lever = dot(flow, x) / square, dot(pull, x) / square
    direct = advanced(advanced(pull, radial, pull), lever, flow)
    return advanced(direct, -lever * (radial + radial), x), scaled(lever, x)


def observe(q: Vector, moving: Any, space: Any) -> Vector:
    return redshifted(displace(q, moving[0], space), moving[1], space)


def observe_adjoint(q: Vector, moving: Any, space: Any, pull: Vector) -> Any:
    return redshifted_adjoint(displace(q, moving[0], space), moving[1], space, pull)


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


def cloud_value(v: Any, t: Vector) -> Real:
    """The values v of eight voxels, summed with `cloud_weights`."""
    low = lerp(lerp(v[0], v[1], t[2]), lerp(v[2], v[3], t[2]), t[1])
    return lerp(low, lerp(lerp(v[4], v[5], t[2]), lerp(v[6], v[7], t[2]), t[1]), t[0])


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


def blended(v: Any, factor: Real, w: Any) -> Any:
    """v + factor · w, for the values of eight voxels."""
    return (
        v[0] + factor * w[0], v[1] + factor * w[1], v[2] + factor * w[2], v[3] + factor * w[3],
        v[4] + factor * w[4], v[5] + factor * w[5], v[6] + factor * w[6], v[7] + factor * w[7],
    )  # fmt: skip


def force_at(force: Any, t: Vector) -> Vector:
    """From each component's values at the eight mesh points around a particle."""
    return cloud_value(force[0], t), cloud_value(force[1], t), cloud_value(force[2], t)


def kick_and_drift(move: Vector, velocity: Vector, force: Vector, step: Vector) -> Any:
    """`step` holds what is kept of the velocity, the force's factor, and the drift that follows."""
    velocity = advanced(scaled(step[0], velocity), step[1], force)
    return advanced(move, step[2], velocity), velocity


def step_back(move: Vector, velocity: Vector, force: Vector, step: Vector, inverse: Vector) -> Any:
    """Undo a kick, and the drift before it. `inverse` holds 1 / step[0] and that drift."""
    velocity = scaled(inverse[0], advanced(velocity, -step[1], force))
    return advanced(move, -inverse[1], velocity), velocity


def step_adjoint(pulls: Any, force: Any, reaction: Any, t: Vector, step: Vector, inverse: Vector, grid: Any) -> Any:
    """Take ∂L/∂move and ∂L/∂velocity back through the same.

    A particle's place matters through the force that it feels, and through its own pull on the others: `reaction`
    holds ∂L/∂mass at the mesh points, per unit kick.
    """
    felt = blended(blended(blended(reaction, pulls[1][0], force[0]), pulls[1][1], force[1]), pulls[1][2], force[2])
    on_move = plus(pulls[0], cloud_pull(cloud_slope(felt, t), step[1], grid))
    return on_move, advanced(scaled(step[0], pulls[1]), inverse[1], on_move)


def compiled(jit: Callable[[Any], Any], **primitives: Any) -> dict[str, Any]:
    """The functions above, passed through a compiler and bound to its `abs`, `floor`, `sqrt` and `vector_at`."""
    scope = dict(globals())
    for name, function in globals().items():
        if getattr(function, "__module__", None) == __name__ and function is not compiled:
            scope[name] = jit(FunctionType(function.__code__, scope, name))
    scope.update(primitives)
    return scope
