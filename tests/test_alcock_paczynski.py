import itertools

import numpy as np
import pytest
import torch
from astropy.cosmology import Flatw0waCDM
from helpers import assert_gradient, relative_error, value_and_pullback

import torchborg as tb
from torchborg.runs.chain import Chain
from torchborg.runs.inherit import Parent
from torchborg.runs.mock_table import as_a_survey
from torchborg.runs.posterior import build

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


def test_zero_initial_conditions_stay_smooth_across_the_prior():
    settings = tb.configure("experiment=ap_mock", "mock.omega_m=null", "mock.w0=null", "mock.radius=6", "cell=30")
    survey, prior = tb.load_survey(settings), (settings.ap.omega_m, settings.ap.w0)
    # The largest value is the pattern of the stretched lattice, and is under 0.01 only for a fine one.
    for supersampling, order in ((settings.gravity["supersampling"], 2), (4, torch.inf)):
        layer = tb.AlcockPaczynski(tb.LPT(survey.box, FIDUCIAL, supersampling=supersampling), survey.observed, *prior)
        for corner in itertools.product(*prior):
            delta = layer(torch.zeros(survey.box.shape), *corner)[survey.observed]
            assert delta.norm(order) / len(delta) ** (1 / order) < 0.01


SMALL = (
    "experiment=ap_mock",
    "z_max=0.65",
    "mock.radius=6",
    "mock.cell=30",
    "cell=30",
    "auto_veto=false",
    "device=cpu",
)
SMALL += ("ap.velocity_bias=[0.5,1.5]", "warmup=15", "save_every=4", "sampler.length=1", "concurrent_chains=1")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return tb.sample(tb.configure(*SMALL, "samples=16", run_dir=tmp_path_factory.mktemp("ap")), quiet=True)


def test_the_mock_is_uniform_in_its_own_cosmology():
    settings = tb.configure("experiment=ap_mock", "mock.omega_m=0.55", "mock.cell=50", "mock.density=1e-4")
    drawn, truth = as_a_survey(settings)
    shell = np.diff(Flatw0waCDM(100, 0.55, w0=-0.9).comoving_volume([0.5, 0.8]).value) * np.mean(drawn.mask.data)
    assert len(drawn.galaxies.data) == pytest.approx(1e-4 * shell[0], rel=0.06)
    assert truth == {"omega_m": 0.55, "w0": -0.9}


def test_the_coordinates_have_a_flat_prior_and_the_right_gradient(run):
    settings = tb.configure(*SMALL, "dtype=float64")
    chain = Chain(tb.Posterior(settings, run.survey), build("sampler", settings.sampler), 15, 0, 0)
    geometry, state = chain.posterior.geometry, chain.start(torch.randn(run.box.shape))
    constant = []
    for point in torch.randn(4, 3).double():
        jacobian = torch.autograd.functional.jacobian(lambda x: torch.stack(geometry.values(x)), point)
        constant.append(geometry.log_prior(point) - jacobian.det().log())
    assert np.ptp(constant) < 1e-9

    target = chain._target(state, 0 * state.metrics, 0.1 * torch.randn(3, 3).double())
    position, direction = target.pack(state.white_noise), torch.zeros_like(target.scale)
    direction[-3:] = torch.randn(3)
    change = target(position + 1e-7 * direction)[0] - target(position - 1e-7 * direction)[0]
    assert float(target(position)[1] @ direction) == pytest.approx(float(change) / 2e-7, rel=1e-3)


def test_chains_start_apart_and_their_cosmology_is_reported(run):
    first, second = run.traces(warmup=True)
    assert first["omega_m"][0] < 0.31 < second["omega_m"][0]
    assert first["w0"][0] < -0.9 < second["w0"][0]
    posterior = run.to_arviz().posterior
    assert posterior["omega_m"].dims == posterior["w0"].dims == ("chain", "draw")
    assert all(chain["omega_m"].std() > 0.02 for chain in run.traces())
    assert tb.summarise(run)["quantities"]["w0"]["truth"] == -0.9
    assert [line.get_xdata()[0] for line in tb.figures.cosmology(run).axes[0].lines] == [0.31]


def test_results_use_each_samples_cosmology(run):
    sample = run.stored()[-1]
    values = [float(sample.traced[name]) for name in ("omega_m", "w0", "velocity_bias")]
    torch.testing.assert_close(run.model.geometry.layer(sample.field("white_noise"), *values), sample.field("density"))
    then = run.evolve(-1)
    assert then.gravity.box == run.model.geometry.layer.trial_box(*values[:2]) != run.box
    torch.testing.assert_close(then.initial_density, [*run.samples("initial_density")][-1])
    assert relative_error(run.mean("real_density")[run.observed], run.mean("density")[run.observed]) < 0.7
    with pytest.raises(tb.InputError, match="box and cosmology of its own"):
        run.mean("velocity")


def test_a_resumed_chain_is_the_unbroken_one(run, tmp_path):
    for samples in (2, 16):
        resumed = tb.sample(tb.configure(*SMALL, "chains=1", samples=samples, run_dir=tmp_path), quiet=True)
    np.testing.assert_equal(resumed.traces(warmup=True)[0], run.traces(warmup=True)[0])
    with pytest.raises(tb.InputError, match=r"ap\.w0: the run has"):
        tb.sample(tb.configure(*SMALL, "ap.w0=[-1.2,-0.8]", run_dir=tmp_path))


def test_a_new_run_starts_from_its_parents_cosmology(run):
    settings = tb.configure(*SMALL)
    chain = Chain(tb.Posterior(settings, run.survey), build("sampler", settings.sampler), 15, 0, 0)
    state = chain.start(*Parent(run.folder, run.model.header).start(0))
    assert float(chain.posterior.cosmology(state.geometry)[0]) == pytest.approx(run.traces()[0]["omega_m"][-1])


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("mock.omega_m=0.7", "outside the prior"),
        ("ap.velocity_bias=[-5,1]", "ap.velocity_bias must be"),
        ("ap.w0=[-0.7,-1.2]", "ap.w0 must be"),
        ("gravity=2lpt", "first-order LPT"),
        ("mock.cell=-1", "mock.cell must be"),
    ],
)
def test_bad_options_are_named(command, option, message):
    with pytest.raises(SystemExit, match=message):
        command("check", *SMALL, option)


def test_the_mocks_files_hold_the_same_galaxies(run, command, tmp_path):
    command("mock", *SMALL, f"run_dir={tmp_path}")
    files = {"galaxies": tmp_path / "galaxies.fits", "mask": tmp_path / "completeness.fits"}
    survey = tb.load_survey(tb.configure(*SMALL, "mock.enabled=false", **files))
    np.testing.assert_array_equal(survey.on_grid("counts"), run.survey.on_grid("counts"))
