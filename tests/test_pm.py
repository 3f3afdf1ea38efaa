import numpy as np
import pytest
import torch
from helpers import assert_gradient, linear_field, relative_error, value_and_pullback
from hypothesis import given
from hypothesis import strategies as st

import torchborg as tb
from torchborg.nn.pm import bullfrog

COSMOLOGY = tb.Cosmology()
BOX = tb.Box((12, 10, 9), (95.0, 85.0, 65.0), (-60.0, 30.0, -20.0))


def moves(gravity, delta):
    box, (x, v) = gravity.box, gravity.particles(delta)
    q = np.stack(np.broadcast_arrays(*box.axes(gravity.supersampling)), -1).reshape(-1, 3)
    return (x.numpy() - q + np.divide(box.size, 2)) % box.size - np.divide(box.size, 2), v.numpy()


@pytest.mark.parametrize("steps", [1, 4, 16])
def test_pancake_follows_zeldovich_until_its_shells_cross(steps):
    box = tb.Box((32, 4, 4), (200.0, 25.0, 25.0))
    delta = 0.8 * torch.cos(2 * np.pi / 200 * torch.tensor(box.axes()[0])).expand(box.shape)
    found = moves(tb.PM(box, COSMOLOGY, steps, supersampling=4, mesh=2, a=1), delta)
    for ours, exact in zip(found, moves(tb.LPT(box, COSMOLOGY, supersampling=4, a=1), delta), strict=True):
        assert relative_error(ours, exact) < 0.01


@pytest.mark.parametrize("cosmology", [COSMOLOGY, tb.Cosmology(omega_m=0.35, w0=-0.7, wa=0.2)])
@pytest.mark.parametrize("epoch", [{"a": 0.4}, {"a": 1}, {"lightcone": True}])
def test_a_faint_long_wave_grows_linearly(cosmology, epoch):
    box = tb.Box((24, 24, 4), (600.0, 600.0, 100.0), (500.0, 0.0, 0.0))
    x, y, _ = box.axes()
    delta = 1e-3 * torch.tensor(np.cos(2 * np.pi / 600 * (x + y))).expand(box.shape)
    found, linear = (moves(layer(box, cosmology, **epoch), delta) for layer in (tb.PM, tb.LPT))
    assert relative_error(found[0], linear[0]) < 0.005
    assert relative_error(found[1], linear[1]) < 0.005


@pytest.mark.parametrize("steps", [1, 2, 5])
def test_any_number_of_steps_takes_a_sphere_to_second_order(steps):
    start, rows = bullfrog(COSMOLOGY, 0.1, 0.8, steps)
    slope = COSMOLOGY.second_growth(0.8) * COSMOLOGY.second_growth_rate(0.8)
    slope /= COSMOLOGY.growth(0.8) * COSMOLOGY.growth_rate(0.8)
    psi = 1e-4  # of the radius; Ψ₂ is its square
    move, velocity = start @ [psi, psi**2]
    for step, _ in rows:
        velocity = step[0] * velocity + step[1] * (1 + move - (1 + move) ** -2) / 3
        move += step[2] * velocity
    assert (velocity - psi) / psi**2 == pytest.approx(slope, rel=1e-3)


@given(st.sampled_from([(1, 1), (1, 3), (2, 1), (2, 2), (3, 3), (2, 4)]), st.sampled_from([1.0, 5.0]))
def test_mass_and_momentum_are_kept_and_whole_cell_shifts_commute(resolutions, amplitude):
    gravity, delta = tb.PM(BOX, COSMOLOGY, 3, *resolutions, a=1, rsd=False), amplitude * linear_field(BOX)
    velocities, density = gravity.particles(delta)[1], gravity(delta)
    assert velocities.mean(0).abs().max() < 1e-12 * velocities.std()
    assert abs(density.mean()) < 1e-12
    assert gravity.particles(0 * delta)[1].abs().max() < 1e-8
    torch.testing.assert_close(gravity(delta.roll((3, -2, 1), (0, 1, 2))), density.roll((3, -2, 1), (0, 1, 2)))


def test_the_error_falls_as_the_square_of_the_step():
    box = tb.Box((16, 16, 16), (120.0,) * 3)
    delta = linear_field(box)
    *coarse, finest = (tb.PM(box, COSMOLOGY, steps, a=1)(delta) for steps in (4, 8, 16, 128))
    errors = np.array([relative_error(density, finest) for density in coarse])
    assert (errors[:-1] / errors[1:] > 3).all()


@pytest.mark.parametrize(("steps", "supersampling", "mesh"), [(1, 1, 1), (3, 2, 1), (6, 1, 2), (20, 2, 2)])
def test_gradient(steps, supersampling, mesh):
    gravity = tb.PM(BOX, COSMOLOGY, steps, supersampling, mesh)
    assert_gradient(gravity, linear_field(BOX), step=1e-8)
    assert_gradient(lambda delta: gravity.particles(delta)[1], linear_field(BOX), step=1e-8)


def test_float32_runs_backwards_well_enough():
    gravity, delta, cotangent = tb.PM(BOX, COSMOLOGY, 20), linear_field(BOX), linear_field(BOX)
    single = value_and_pullback(gravity, delta.float(), cotangent.float())
    double = value_and_pullback(gravity, delta, cotangent)
    assert relative_error(single[0], double[0]) < 1e-4
    assert relative_error(single[1], double[1]) < 1e-2


def test_the_gradient_keeps_no_more_for_more_steps():
    def kept(steps):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()) or x, lambda x: x):
            tb.PM(BOX, COSMOLOGY, steps)(linear_field(BOX).requires_grad_())
        return sum(sizes)

    assert kept(2) == kept(12) > 0


def test_threads_and_regions_give_the_whole_box_result(threads):
    box = tb.Box((40, 8, 8), (600.0, 100.0, 100.0))
    delta, region = 12 * linear_field(box), torch.rand(box.shape) < 0.2
    cotangent = torch.randn_like(delta) * region
    threads(1)
    density, gradient = value_and_pullback(tb.PM(box, COSMOLOGY, 2), delta, cotangent)
    threads(5)
    found = value_and_pullback(tb.PM(box, COSMOLOGY, 2, region=region), delta, cotangent)
    torch.testing.assert_close(found, (density * region, gradient))


@pytest.mark.filterwarnings("ignore:invalid value", "ignore:overflow")
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_wild_fields_do_not_crash(bad):
    delta = linear_field(BOX, torch.float32)
    delta[3, 4, 5] = bad
    assert value_and_pullback(tb.PM(BOX, COSMOLOGY, 2), delta, delta)[0].isnan().any()


@pytest.mark.parametrize(
    ("option", "message"),
    [({"steps": 0}, "steps must be"), ({"mesh": 256}, "1 to 8, not 256"), ({"mesh": 3}, "must divide")],
)
def test_misuse_is_named(option, message):
    with pytest.raises(tb.InputError, match=message):
        tb.PM(BOX, COSMOLOGY, **option)
