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


def read_warp(table: Any) -> Any:
    """The rows of an Alcock–Paczyński map, as `kernels.warp` lays them out."""
    return (
        (vector_at(table, 0), vector_at(table, 1), vector_at(table, 2)),
        (vector_at(table, 3), vector_at(table, 4)),
        (vector_at(table, 5), vector_at(table, 6)), (vector_at(table, 7), vector_at(table, 8)),
        (vector_at(table, 9), vector_at(table, 10)), (vector_at(table, 11), vector_at(table, 12)),
    )  # fmt: skip


def dot(a: Vector, b: Vector) -> Real:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def scaled(factor: Real, a: Vector) -> Vector:
    return factor * a[0], factor * a[1], factor * a[2]


def plus(a: Vector, b: Vector) -> Vector:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


def times(a: Vector, b: Vector) -> Vector:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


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


def quintic(t: Real, c: Any) -> Real:
    return quadratic(t, c[0]) + t * t * t * quadratic(t, c[1])


def moments(pull: Real, t: Real) -> Vector:
    """The cotangent of a `quadratic`'s coefficients."""
    return pull, pull * t, pull * t * t


def depth(x: Vector, span: Vector) -> Real:
    """The distance, from −1 to 1 across the box."""
    return (sqrt(dot(x, x)) - span[0]) * span[1]


def polynomial(t: Real, c: Any) -> Real:
    """A polynomial of degree 11, from its coefficients in rising order, three at a time."""
    cube = t * t * t
    high = quadratic(t, c[2]) + cube * quadratic(t, c[3])
    return quadratic(t, c[0]) + cube * (quadratic(t, c[1]) + cube * high)


def epoch(q: Vector, cone: Any) -> Any:
    """A field's factors in the move and in its rate d/dln a, when the light cone crosses the Lagrangian position q.

    For Ψ they are D and f D (eq. 2).
    """
    t = depth(q, cone[0])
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


def in_trial_space(q: Vector, psi: Vector, factors: Any, space: Any, span: Vector, warp: Any) -> Any:
    """A particle in a trial cosmology, whose box is the grid's, stretched along each axis and shifted.

    q is on the grid, and `psi` is the potential's gradient there. Returns the two factors, the true Ψ, the moved place
    in the grid's coordinates, that place in the trial space, and the same in redshift space.
    """
    t, affine = depth(q, span), warp[0]
    factors = (factors[0] + quadratic(t, warp[1][0]), factors[1] + quadratic(t, warp[1][1]))
    psi = times(affine[2], psi)
    place = displace(q, scaled(factors[0], times(affine[2], psi)), space)
    x = plus(times(affine[0], place), affine[1])
    return factors, psi, place, x, redshifted(x, scaled(factors[1], psi), space)


def warped(q: Vector, psi: Vector, factors: Any, space: Any, span: Vector, warp: Any) -> Any:
    """Where the grid has that particle's redshift, and the mass that keeps a uniform density uniform."""
    s = in_trial_space(q, psi, factors, space, span, warp)[4]
    t = depth(s, span)
    return scaled(quintic(t, warp[2]), s), quintic(t, warp[3])


def warped_adjoint(
    q: Vector, psi: Vector, factors: Any, space: Any, span: Vector, warp: Any, slope: Vector, on_mass: Real
) -> Any:
    """∂L/∂psi; this particle's terms in the cotangent of the warp's first three rows; and what `warp_terms` takes.

    `slope` is ∂L/∂s per unit mass.
    """
    factors, true_psi, place, x, s = in_trial_space(q, psi, factors, space, span, warp)
    t, affine = depth(s, span), warp[0]
    pull = scaled(quintic(t, warp[3]), slope)
    on_ratio = dot(pull, s)
    outward = (on_ratio * quintic(t, warp[4]) + on_mass * quintic(t, warp[5])) / sqrt(dot(s, s) + space[3][0])
    on_s = advanced(scaled(quintic(t, warp[2]), pull), outward, s)
    on_x, on_flow = redshifted_adjoint(x, scaled(factors[1], true_psi), space, on_s)
    on_place = times(affine[0], on_x)
    on_move = times(affine[2], on_place)
    on_psi = motion_adjoint((on_move, on_flow), factors)
    on_inverse = advanced(times(on_psi, psi), factors[0], times(on_place, true_psi))
    on_factors = (dot(on_move, true_psi), dot(on_flow, true_psi), depth(q, span))
    return times(affine[2], on_psi), (times(on_x, place), on_x, on_inverse), on_factors, (on_ratio, on_mass, t)


def warp_terms(on_factors: Vector, on_map: Vector) -> Any:
    """Its terms in the next six rows, from the cotangents of two polynomials' values and their argument, twice."""
    t = on_map[2]
    cube = t * t * t
    return (
        moments(on_factors[0], on_factors[2]), moments(on_factors[1], on_factors[2]),
        moments(on_map[0], t), moments(on_map[0] * cube, t), moments(on_map[1], t), moments(on_map[1] * cube, t),
    )  # fmt: skip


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
