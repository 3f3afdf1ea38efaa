import itertools

import numpy as np
import pytest
import torch
from astropy.cosmology import Flatw0waCDM
from helpers import assert_gradient, relative_error, value_and_pullback

import torchborg as tb

FIDUCIAL, RANGES = tb.Cosmology(), ((0.15, 0.5), (-1.3, -0.7))
BOX = tb.Box((16, 14, 12), (400.0, 350.0, 330.0), (1100.0, -150.0, -170.0))
FOOTPRINT = torch.zeros(BOX.shape, dtype=torch.bool)
FOOTPRINT[3:-3, 3:-3, 3:-3] = True


@pytest.fixture(scope="module")
def layer():
    return tb.AlcockPaczynski(tb.LPT(BOX, FIDUCIAL), FOOTPRINT, *RANGES)


def noise():
    return torch.randn(BOX.shape, dtype=torch.float64)


def test_it_is_the_identity_at_the_fiducial_cosmology(layer):
    white, linear = noise(), tb.LinearField(BOX, FIDUCIAL)
    assert relative_error(layer(white, FIDUCIAL.omega_m, -1), tb.LPT(BOX, FIDUCIAL)(linear(white))) < 1e-4
    assert relative_error(layer.linear(white, FIDUCIAL.omega_m, -1), linear(white)) < 1e-4
    real_space = tb.LPT(BOX, FIDUCIAL, rsd=False)(linear(white))
    assert relative_error(layer(white, FIDUCIAL.omega_m, -1, velocity_bias=0)[FOOTPRINT], real_space[FOOTPRINT]) < 1e-4


@pytest.mark.parametrize(("omega_m", "w0"), [(0.2, -1.2), (0.45, -0.75)])
def test_it_agrees_with_particles_taken_through_redshift_by_astropy(layer, omega_m, w0):
    white, box, trial = noise(), layer.trial_box(omega_m, w0), tb.Cosmology(omega_m=omega_m, w0=w0)
    x, v = (t.numpy() for t in tb.LPT(box, trial).particles(tb.LinearField(box, trial)(white)))
    true, assumed = Flatw0waCDM(100, omega_m, w0=w0), Flatw0waCDM(100, FIDUCIAL.omega_m)
    z = np.linspace(0.2, 1.0, 2000)
    table, r = true.comoving_distance(z).value, np.linalg.norm(x, axis=1)
    rest = np.interp(r, table, z)
    seen = np.interp(r + (v * x).sum(1) / r * (1 + rest) / true.H(rest).value, table, z)
    mapped = x * (assumed.comoving_distance(seen).value / r)[:, None]
    volume = assumed.differential_comoving_volume(seen) / true.differential_comoving_volume(seen)
    masses = volume.value * np.prod(box.size) / len(x) / BOX.voxel_volume

    cells, expected = (mapped - BOX.corner) / BOX.cell, np.full(BOX.shape, -1.0)
    for corner in itertools.product((0, 1), repeat=3):
        index = np.floor(cells).astype(int) + corner
        np.add.at(expected, tuple((index % BOX.shape).T), masses * (1 - abs(cells - index)).prod(1))
    assert relative_error(layer(white, omega_m, w0)[FOOTPRINT], expected[FOOTPRINT]) < 3e-3


def test_with_geometry_only_the_spectrum_stays():
    layer, white = tb.AlcockPaczynski(tb.LPT(BOX, FIDUCIAL), FOOTPRINT, *RANGES, geometry_only=True), noise()
    expected = tb.LinearField(layer.trial_box(0.45, -0.8), FIDUCIAL)(white)
    assert relative_error(layer.linear(white, 0.45, -0.8), expected) < 1e-5


def test_gradients(layer):
    white, values = noise(), torch.tensor([0.35, -0.85, 0.7], dtype=torch.float64)
    assert_gradient(lambda x: layer(x, *values), white)
    assert_gradient(lambda x: layer(white, *x), values, step=1e-8, tolerance=1e-4)


def test_float32_threads_and_shares_give_the_same_gradient(layer, threads):
    white, cotangent, values = noise(), noise() * FOOTPRINT, torch.tensor([0.35, -0.85, 0.7], dtype=torch.float64)
    expected = value_and_pullback(lambda x: layer(white, *x), values, cotangent)
    threads(3)
    parts = [layer.with_gravity(layer.gravity.share(index, 2)) for index in range(2)]
    found = value_and_pullback(lambda x: sum(part(white.float(), *x) for part in parts), values, cotangent.float())
    assert relative_error(found[0], expected[0]) < 1e-4
    assert relative_error(found[1], expected[1]) < 1e-2


def test_misuse_is_named(layer):
    with pytest.raises(tb.InputError, match="outside this layer's range"):
        layer(noise(), 0.6, -1)
    with pytest.raises(tb.InputError, match="first-order LPT"):
        tb.AlcockPaczynski(tb.PM(BOX, FIDUCIAL), FOOTPRINT, *RANGES)
    with pytest.raises(tb.InputError, match="omega_b < omega_m"):
        tb.AlcockPaczynski(layer.gravity, FOOTPRINT, (0.01, 0.5), (-1.2, -0.8))
