import json

import numpy as np
import pytest
import torch
from astropy.coordinates import SkyCoord
from helpers import assert_gradient, load

import torchborg as tb
from torchborg.analysis import masses, nearby


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """An all-sky mock around the observer."""
    survey = ("z_min=0", "z_max=0.025", "mock.radius=180", "split_caps=false", "patch_nside=0", "mock.density=3e-3")
    model = ("gravity=pm", "gravity.steps=2", "gravity.supersampling=1", "bias=broken_power_law", "cell=14")
    survey += ("+mock.bias.exponent=1.3",)
    chain = ("warmup=15", "samples=12", "save_every=2", "sampler.length=0.4", "device=cpu")
    options = {
        "run_dir": tmp_path_factory.mktemp("nearby"),
        "landmarks": {"<b>$": [194.9, 27.9, 0.015], "far": [0, 0, 0.2]},
    }
    return tb.sample(tb.configure("experiment=demo", *survey, *model, *chain, **options), quiet=True)


def test_power_laws_follow_their_formulae():
    delta = torch.tensor([-0.5, 0.0, 1.0, 20.0]).double()
    density = 1 + 0.99 * delta
    torch.testing.assert_close(tb.PowerLawBias(1.5).double()(delta), density**1.5, rtol=1e-6, atol=0)
    expected = density**0.8 * torch.exp(-0.4 * density**-1.5)
    torch.testing.assert_close(tb.BrokenPowerLawBias(0.8, 0.4, 1.5).double()(delta), expected, rtol=1e-3, atol=0)
    assert_gradient(tb.BrokenPowerLawBias(0.8, 0.4, 1.5).double(), delta)
    with pytest.raises(tb.InputError, match="cut_off must be positive"):
        tb.BrokenPowerLawBias(cut_off=0)


@pytest.mark.parametrize("likelihood", [tb.Poisson, tb.RobustPoisson, tb.Overdispersed])
@pytest.mark.parametrize("bias", [tb.PowerLawBias(2.0), tb.BrokenPowerLawBias(1.0, 5.0, 30.0)])
def test_a_galaxy_in_an_empty_voxel_has_a_finite_likelihood(bias, likelihood):
    delta = torch.tensor([-1.0, 0.0, 50.0], requires_grad=True)
    value = likelihood(torch.ones(3))(1e-3 * bias(delta))
    assert all(x.isfinite().all() for x in (value, *torch.autograd.grad(value, [delta, *bias.parameters()])))


def test_the_supergalactic_axes_put_virgo_along_y():
    virgo = nearby.SUPERGALACTIC @ SkyCoord(187.71, 12.39, unit="deg").cartesian.xyz.value
    assert np.degrees([np.arctan2(virgo[1], virgo[0]), np.arcsin(virgo[2])]) == pytest.approx([102.9, -2.3], abs=0.1)


def test_spheres_count_across_the_periodic_edge_and_follow_a_moving_clump():
    box, random = tb.Box((10, 10, 10), (100.0,) * 3, (-50.0,) * 3), np.random.default_rng(0)
    uniform = random.uniform(-50, 50, (200_000, 3))
    counts = masses.count_within(box, uniform, np.array([[0, 0, 0], [49, -49, 49]]), np.array([10, 20]))
    np.testing.assert_allclose(counts, [0.2 * 4 / 3 * np.pi * np.array([1e3, 8e3])] * 2, rtol=0.1)
    clump, velocity = random.normal([0, 30, 0], 1, (100, 3)), np.tile([300.0, 1200.0, 0.0], (100, 1))
    found = masses.to_real_space(box, np.array([[0.0, 42, 0], [0, -30, 0]]), clump, velocity, np.array([100, 100]))
    np.testing.assert_allclose(found, [[0, 30, 0], [0, -30, 0]])


def test_masses_are_those_of_the_density_and_recover_a_peak(run):
    voxel = int((run.truth["density"] * run.observed).argmax())
    peak = SkyCoord(*run.box.centres(np.array([voxel])).T / 0.6774, unit="Mpc", representation_type="cartesian")
    found = tb.analysis.mass_profiles(run, peak, radii=[28, 42])
    inside = np.linalg.norm(run.box.centres(np.arange(run.box.n_voxels)) - run.box.centres(voxel), axis=1) < 41.9
    painted = 1 + run.mean("real_density").flatten()[inside].mean().item()
    assert found["mean"][0, 1] / found["uniform"][1] == pytest.approx(painted, rel=0.1)
    assert found["mean"][0, 0] > found["random"]["mean"][0] + found["random"]["std"][0]
    assert found["random"]["mean"] == pytest.approx(found["uniform"], rel=0.15)
    assert found["uniform"][0] == pytest.approx(0.2889 * 2.775e11 * 4 / 3 * np.pi * 28**3, rel=1e-3)
    with pytest.raises(tb.InputError, match="half the box"):
        tb.analysis.mass_profiles(run, peak, radii=[500])


def test_flows_and_the_plane_are_those_of_the_fields(run):
    flow, velocity = tb.analysis.local_flow(run), run.mean("velocity")
    inside = torch.tensor(np.sqrt(sum(axis**2 for axis in run.box.axes())) <= flow["radius"][7])
    np.testing.assert_allclose(flow["bulk"]["mean"][7], velocity[inside].mean(0), atol=0.01)
    own = flow["observer"]
    towards = SkyCoord(own["l"], own["b"], unit="deg", frame="galactic").icrs.cartesian.xyz.value
    np.testing.assert_allclose(own["speed"] * towards, own["mean"], atol=0.5)
    along = [nearby.interpolate(run.box, v @ v.new_tensor(towards), np.zeros((1, 3))) for v in run.samples("velocity")]
    assert own["speed_std"] == pytest.approx(np.std(along, ddof=1), rel=1e-2)

    plane = tb.analysis.supergalactic_plane(run)
    place = SkyCoord(
        sgx=plane["axis"][3], sgy=plane["axis"][14], sgz=0, frame="supergalactic", representation_type="cartesian"
    )
    expected = nearby.interpolate(run.box, run.mean("radial_velocity"), place.icrs.cartesian.xyz.value[None])
    assert plane["radial_velocity"]["mean"][3, 14] == pytest.approx(expected[0], abs=0.01)


def test_the_report_has_the_nearby_universe(run, monkeypatch):
    monkeypatch.setattr("torchborg.report.page._figure_names", lambda *_: [])  # test_results draws the others
    page = tb.write_report(run)
    summary = json.loads(page.with_name("summary.json").read_text())
    assert all(f'id="{name}"' in page.read_text() for name in ("supergalactic", "bulk_flow", "masses"))
    assert (summary["masses"]["observed"], summary["masses"]["mean"][1][0]) == ([True, False], None)
    assert {"exponent", "cut_off", "sharpness"} <= set(summary["quantities"])
    assert summary["quantities"]["exponent"]["truth"] == pytest.approx([1.3])


def test_a_velocity_is_not_taken_for_a_redshift():
    with pytest.raises(tb.InputError, match=r"landmarks.x must be \[RA, Dec, redshift\]"):
        tb.configure("+landmarks.x=[10,20,7000]")


def test_twompp_has_sixteen_all_sky_catalogues_of_one_patch(data_dir):
    full = tb.configure("experiment=twompp")
    assert (len(full.catalogues), {own.z_max for own in full.catalogues.values()}) == (16, {0.1})
    dropped = [f"~catalogues.{name}" for name in full.catalogues if name not in ("bright_0", "faint_4")]
    survey = load("experiment=twompp_small", *dropped, data_dir=data_dir)
    assert [(own.name, own.patch.max()) for own in survey.catalogues] == [("bright_0_0", 0), ("faint_4_0", 0)]
    assert not survey.set_aside
