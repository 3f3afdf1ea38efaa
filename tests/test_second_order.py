import itertools

import numpy as np
import pytest
import torch
from helpers import assert_gradient, linear_field, relative_error, value_and_pullback

import torchborg as tb

COSMOLOGY = tb.Cosmology()
BOX = tb.Box((12, 10, 9), (190.0, 170.0, 130.0), (-60.0, 300.0, -20.0))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_agrees_with_borg(reference, dtype):
    case = reference("2lpt")
    switches = {key: case[key].item() for key in ("order", "supersampling", "lightcone", "rsd")}
    gravity = tb.LPT(tb.Box((32, 32, 32), case["size"], case["corner"]), COSMOLOGY, **switches)
    assert relative_error(gravity(torch.tensor(case["delta_linear"], dtype=dtype)), case["density"]) < 2e-3


@pytest.mark.parametrize("supersampling", [1, 2, 3])
def test_crossed_waves_have_the_analytic_second_order_and_no_alias(supersampling):
    box, a, waves = tb.Box((16, 16, 8), (160.0, 160.0, 80.0)), 0.6, np.array([[7, 1, 0], [6, -3, 2]])
    k = 2 * np.pi * waves / box.size
    grid, q = (np.stack(np.broadcast_arrays(*box.axes(n)), -1) for n in (1, supersampling))
    delta = torch.tensor(0.2 * np.cos(grid @ k[0]) + 0.3 * np.cos(grid @ k[1]))
    first, second = (tb.LPT(box, COSMOLOGY, order, supersampling, a=a).particles(delta) for order in (1, 2))

    # S = AB sin²θ cos(k₁·q) cos(k₂·q). The sum of the waves is past the Nyquist frequency of the plain lattice.
    amplitude = 0.2 * 0.3 * (1 - (k[0] @ k[1]) ** 2 / (k[0] @ k[0] * k[1] @ k[1])) / 2
    held = [k[0] - k[1], k[0] + k[1]][: 1 + (supersampling > 1)]
    psi = sum(amplitude * np.sin(q @ own)[..., None] * own / (own @ own) for own in held).reshape(-1, 3)
    move = COSMOLOGY.second_growth(a) * psi
    size = torch.tensor(box.size)
    np.testing.assert_allclose((second[0] - first[0] + size / 2) % size - size / 2, move, atol=1e-10)
    speed = a * COSMOLOGY.hubble(a) * COSMOLOGY.second_growth_rate(a)
    np.testing.assert_allclose(second[1] - first[1], speed * move, atol=1e-8)


@pytest.mark.parametrize("supersampling", [1, 2, 3])
def test_gradient(supersampling):
    assert_gradient(tb.LPT(BOX, COSMOLOGY, order=2, supersampling=supersampling), linear_field(BOX))


@pytest.mark.parametrize(
    "layer", [lambda **o: tb.LPT(BOX, COSMOLOGY, 2, **o), lambda **o: tb.PM(BOX, COSMOLOGY, 3, **o)]
)
def test_redshift_space_follows_the_particles_velocities(layer):
    delta, a = linear_field(BOX), 0.7
    x, v = layer(a=a).particles(delta)
    s = x + (v * x).sum(1, keepdim=True) / (x * x).sum(1, keepdim=True) * x / float(a * COSMOLOGY.hubble(a))
    torch.testing.assert_close(layer(a=a)(delta), tb.CIC(BOX)(s))
    torch.testing.assert_close(layer(rsd=False)(delta), tb.CIC(BOX)(layer().particles(delta)[0]))


def test_each_particle_has_the_epoch_of_its_distance():
    delta, q = linear_field(BOX), np.stack(np.broadcast_arrays(*BOX.axes()), -1).reshape(-1, 3)
    on_the_cone = tb.LPT(BOX, COSMOLOGY, 2, 1).particles(delta)
    for index in (0, 500, 1000):
        a = float(COSMOLOGY.scale_factor(np.linalg.norm(q[index])))
        for found, expected in zip(on_the_cone, tb.LPT(BOX, COSMOLOGY, 2, 1, a=a).particles(delta), strict=True):
            torch.testing.assert_close(found[index], expected[index])


def test_threads_shares_and_regions_give_the_whole_box_result(threads):
    delta, region = 3 * linear_field(BOX), torch.rand(BOX.shape) < 0.2
    cotangent = torch.randn_like(delta) * region
    density, gradient = value_and_pullback(tb.LPT(BOX, COSMOLOGY, order=2), delta, cotangent)
    for count, ranks in itertools.product((1, 3), (1, 2)):
        threads(count)
        layers = (tb.LPT(BOX, COSMOLOGY, order=2, region=region).share(index, ranks) for index in range(ranks))
        found = map(sum, zip(*(value_and_pullback(layer, delta, cotangent) for layer in layers), strict=True))
        torch.testing.assert_close(tuple(found), (density * region, gradient))
