from dataclasses import replace

import healpy
import numpy as np
import pytest
import veto
from astropy.table import Table
from helpers import TINY, load

import torchborg as tb
from torchborg.survey.auto_veto import find_veto
from torchborg.survey.galaxies import Galaxies
from torchborg.survey.sky import SkyMap, cone_mask
from torchborg.survey.sky_scan import Belt, clustering_noise


@pytest.fixture(scope="module")
def mock():
    return veto.galaxies_of("CMASS", 0, radius=14)


def gone(mock, factors, mask=None):
    found = find_veto(veto.observe(mock[0], factors, 0), mask or mock[1], tb.Cosmology())
    return found.completeness.at(mock[1].footprint) == 0


@pytest.fixture(scope="module")
def striped(mock):
    galaxies = veto.observe(mock[0], veto.on_sky(veto.FAULTS["A stripe 2.5° wide, +60%"], mock[0]), 0)
    ra, dec = healpy.vec2ang(galaxies.directions, lonlat=True)
    return {"galaxies": Table({"RA": ra, "DEC": dec, "Z": galaxies.redshifts}), "mask": mock[1].values, "cell": 40}


def test_a_clean_mock_loses_nothing(mock):
    assert not gone(mock, 1.0).any()


@pytest.mark.parametrize("name", ["A stripe 2.5° wide, +60%", "Four plates of 3°, +150%"])
def test_an_injected_fault_is_set_aside(mock, name):
    fault = veto.FAULTS[name]
    lost, faulty = gone(mock, veto.on_sky(fault, mock[0])), veto.on_sky(fault, mock[1].footprint) != 1
    assert lost[faulty].mean() > 0.75
    assert lost[~faulty].mean() < 0.12


@pytest.mark.parametrize("frame", ["equatorial", "galactic"])
def test_pixels_whose_completeness_is_wrong_are_set_aside(mock, frame):
    centres = np.stack(healpy.pix2vec(256, np.arange(healpy.nside2npix(256))), -1)
    right = mock[1].at(centres if frame == "equatorial" else centres @ healpy.Rotator(coord="CG").mat)
    wrong = np.random.default_rng(0).random(len(right)) < 0.03
    mask = SkyMap(right * (1 - wrong / 2), frame)
    galaxies = veto.observe(mock[0], 1.0 * (mask.at(mock[0]) > 0), 0)
    np.testing.assert_array_equal(find_veto(galaxies, mask, tb.Cosmology()).completeness.values, right * ~wrong)


def unclustered(mask, per_square_degree):
    random = np.random.default_rng(0)
    directions = random.standard_normal((int(41253 * per_square_degree), 3))
    directions = directions[random.random(len(directions)) < mask.at(directions)]
    directions /= np.linalg.norm(directions, axis=1)[:, None]
    ones = np.ones(len(directions))
    return Galaxies(directions, random.uniform(0.43, 0.7, len(ones)), ones, ones > 0)


@pytest.mark.parametrize(("density", "nside"), [(4, 128), (8, 48), (12, 100)])
def test_empty_windows_of_a_sparse_survey_stay(density, nside):
    mask = cone_mask(20, nside)
    assert find_veto(unclustered(mask, density), mask, tb.Cosmology()).share == 0


def test_a_smooth_band_that_the_weights_correct_stays():
    mask = cone_mask(20)
    galaxies = unclustered(mask, 60)
    weights = 1 + 3 * np.exp(-(((galaxies.directions[:, 2] - 0.45) / 0.1) ** 2))
    kept = np.random.default_rng(1).random(len(weights)) < 1 / weights
    assert find_veto(replace(galaxies, weights=weights)[kept], mask, tb.Cosmology()).share == 0


def test_real_superclusters_stay(data_dir):
    twompp = data_dir / "twompp"
    files = {"galaxies": twompp / "2MPP.txt", "mask": twompp / "completeness_11_5.fits.gz"}
    assert not load("magnitudes.apparent=[0,11.5]", **files).set_aside


def test_window_sums_are_those_of_a_loop():
    directions = np.stack(healpy.pix2vec(16, np.arange(900)), -1)
    belt, values = Belt.around(np.array([0.6, 0, 0.8]), directions, 0.07), np.random.default_rng(0).random(900)
    inside = (abs(belt.rows - belt.rows[:, None]) <= 1) & (abs(belt.columns - belt.columns[:, None]) <= 3)
    np.testing.assert_allclose(belt.summer(values)((3, 7)), inside @ values[belt.pixels])


def test_white_clustering_acts_as_shot_noise():
    assert clustering_noise((5, 25), 0.01, lambda ell: np.full_like(ell, 3.0)) == pytest.approx(3)


def test_the_veto_is_told_and_can_be_turned_off(striped):
    default, whole = load(**striped), load("auto_veto=false", **striped)
    assert "along stripes and edges" in str(default)
    assert "by the automatic veto" in str(default)
    assert "veto" not in str(whole)
    assert 0.7 < default.observed.sum() / whole.observed.sum() < 0.95
    assert default.on_grid("counts").sum() == pytest.approx(default.on_grid("response").sum(), rel=0.02)


def test_a_run_keeps_and_draws_what_was_set_aside(striped, tmp_path):
    settings = tb.configure(*TINY[4:], **striped, run_dir=tmp_path)
    run = tb.sample(settings, quiet=True)
    np.testing.assert_array_equal(run.survey.set_aside[""], tb.load_survey(settings).set_aside[""])
    assert tb.figures.set_aside(run).axes[0].images[0].get_array().max() == 2


def test_a_stripe_beside_the_border_goes_although_the_strip_past_it_stands_out_more():
    ra, dec = healpy.pix2ang(128, np.arange(healpy.nside2npix(128)), lonlat=True)
    mask = SkyMap(1.0 * ((ra > 150) & (ra < 210) & (dec > -3.6) & (dec < 15)))
    galaxies = unclustered(mask, 160)
    factors = 1 + 0.15 * (abs(dec) < 1.3) - 0.25 * (dec < -1.3)
    kept = np.random.default_rng(1).random(len(galaxies)) < SkyMap(factors).at(galaxies.directions) / 1.3
    left = find_veto(galaxies[kept], mask, tb.Cosmology()).completeness.values[mask.values > 0]
    assert left[abs(dec[mask.values > 0]) < 1.3].mean() < 0.25
    assert left[dec[mask.values > 0] > 4].all()
