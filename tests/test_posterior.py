import numpy as np
import pytest
import torch
from helpers import TINY, assert_gradient, value_and_pullback

import torchborg as tb
from torchborg.runs.coordinates import Coordinates, inverse_root_mass
from torchborg.runs.graphs import replayed
from torchborg.runs.measure import Measurer
from torchborg.runs.mock import draw_mock
from torchborg.runs.spectra import Bands


class Exponential(torch.nn.Module):
    """A user's bias layer that declares no reach."""

    def __init__(self, slope=1.0):
        super().__init__()
        self.slope = torch.nn.Parameter(torch.tensor(slope))

    def forward(self, delta):
        return (self.slope * delta.clamp(max=3)).exp()


class Affine(torch.nn.Module):
    reach = 1

    def forward(self, delta):
        return 5 + 3 * delta


@pytest.fixture(scope="module")
def model(survey_options, smooth_survey):
    template = f"+templates.east.path={smooth_survey}/east.fits"
    settings = tb.configure(*survey_options, template, "shells=2", "dtype=float64", "padding=100")
    return tb.Posterior(settings, tb.load_survey(settings))


def test_compact_lists_and_the_region_change_nothing(model):
    def on_the_whole_grid(noise):
        density, total = model.gravity(model.linear(noise)), -0.5 * noise.square().sum()
        for tracer, catalogue in zip(model.tracers, model.survey.catalogues, strict=True):
            intensity = tracer.response * tracer.bias(density).flatten()[catalogue.voxels]
            total = total + tracer.likelihood(tracer.foregrounds(intensity))
            total = total + sum(layer.log_prior() for layer in tracer.children())
        return total

    noise = torch.randn(model.survey.box.shape).double()
    assert model.observe.region.float().mean() < 0.3
    torch.testing.assert_close(
        value_and_pullback(model, noise, None), value_and_pullback(on_the_whole_grid, noise, None)
    )


def test_gradients_in_the_field_and_the_parameters(model):
    noise, vectors = (
        torch.randn(model.survey.box.shape).double(),
        torch.stack([t.vector() for t in model.tracers]),
    )
    assert_gradient(model, noise, tolerance=1e-4)
    assert_gradient(lambda x: model(noise, x), vectors + 0.01)


def test_the_samplers_coordinates_hold_the_same_posterior(model):
    noise, origins = torch.randn(model.survey.box.shape).double(), model.starting_vectors
    whitenings = 0.01 * torch.randn(*origins.shape, origins.shape[1]).double()
    target = Coordinates(model, [*map(replayed, model.tracers)], inverse_root_mass(model), origins, whitenings)
    position, direction = target.pack(noise, torch.randn_like(origins)), target.noise(torch.Generator().manual_seed(0))
    value, gradient = target(position)
    torch.testing.assert_close(target.unpack(position)[0], noise)
    torch.testing.assert_close(value, model(*target.unpack(position)[:2]))
    change = target(position + 1e-7 * direction)[0] - target(position - 1e-7 * direction)[0]
    assert change / 2e-7 == pytest.approx(float(gradient @ direction), abs=1e-4 * float(gradient.norm()))
    # Neither the force nor the mass leads out of the modes of a real field.
    for vector in (gradient, target.scale * direction):
        field = slice(-origins.numel())
        torch.testing.assert_close(target.pack(target.unpack(vector)[0])[field], vector[field])


def test_a_template_amplitude_is_mirrored_at_its_cut(model):
    tracer, noise = model.tracers[0], torch.randn(model.survey.box.shape).double()
    part, vector = tracer.gather(model.observe(noise)), model.starting_vectors[0]
    inside, outside = vector.clone(), vector.clone()
    cut = -1 / tracer.foregrounds.extremes.min()
    inside[14], outside[14] = cut - 0.1, cut + 0.1
    torch.testing.assert_close(tracer.log_density(part, outside), tracer.log_density(part, inside))
    assert tracer.log_density(part, inside) != tracer.log_density(part, vector)


def test_mock_counts_have_the_asked_mean_and_variance():
    flat = "mock.bias.cholesky=[0,0,0,0,0,0,0,0,0,0,0,0,0,0]"
    settings = tb.configure("experiment=demo", flat, "mock.dispersion=0.8", "mock.radius=25")
    catalogue = tb.load_survey(settings).catalogues[0]
    assert catalogue.counts.sum() == pytest.approx(catalogue.response.sum(), rel=0.02)
    assert np.median(catalogue.response) == pytest.approx(3e-4 * 15.6**3)
    assert np.mean((catalogue.counts - catalogue.response) ** 2 / catalogue.response) == pytest.approx(1.8, rel=0.05)


def test_linear_bias_of_a_linear_tracer():
    settings = tb.configure(*TINY, f"bias._target_={__name__}.Affine", "mock.bias=null")
    survey, truth = draw_mock(settings, tb.load_survey(settings))
    assert truth["linear_bias"][0] == pytest.approx(3 / (5 + 3 * truth["density"][survey.observed].mean()), rel=1e-4)


def test_band_power_is_one_for_the_prior_and_scatters_as_stated(model):
    bands = Measurer(model).bands
    powers = torch.stack([bands.power(torch.randn(model.survey.box.shape)) for _ in range(300)])
    assert ((powers.mean(0) - 1).abs() < 4 * powers.std(0) / 300**0.5).all()
    ratio = powers.std(0) / (2 / bands.modes).sqrt()
    assert ((ratio > 0.5) & (ratio < 1.1)).all()  # a small footprint mixes neighbouring bands, which steadies them


def test_band_power_finds_a_wave():
    box = tb.Box((16, 16, 16), (400.0,) * 3)
    wave = torch.cos(2 * np.pi * 3 / 400 * torch.tensor(box.axes()[2])).expand(box.shape)  # k = 0.047
    bands = Bands(box, torch.ones(box.shape, dtype=torch.bool))
    torch.testing.assert_close(bands.power(wave) * bands.modes, torch.tensor([0, 0, 16**3 / 2, 0, 0, 0]).double())


@pytest.mark.parametrize(
    "options",
    [
        ("likelihood=poisson",),
        ("likelihood=robust_poisson", "dtype=float64"),
        (f"bias._target_={__name__}.Exponential", "+bias.slope=1.3", "mock.bias=null"),
        (f"bias._target_={__name__}.Affine", "likelihood=robust_poisson", "mock.bias=null"),
    ],
    ids=["poisson", "eq10", "own_bias", "no_parameters"],
)
def test_other_models_sample_and_report(tmp_path, options):
    run = tb.sample(tb.configure(*TINY, *options, f"run_dir={tmp_path}"), quiet=True)
    assert run.trace("acceptance").mean() > 0.3
    assert run.trace("parameters").diff(dim=0).any(0).all()
    assert "linear bias" in tb.write_report(run).read_text()


def test_a_hot_spot_is_told_from_a_sound_momentum():
    settings = tb.configure(*TINY)
    posterior = tb.Posterior(settings, tb.load_survey(settings))
    vectors, shape = posterior.starting_vectors, posterior.survey.box.shape
    target = Coordinates(posterior, [], inverse_root_mass(posterior), vectors, torch.empty(0))
    field, offsets = torch.randn(shape), torch.randn(vectors.shape)
    assert not target.has_hot_spot(target.pack(field, offsets))
    assert target.has_hot_spot(target.pack(field, 4 * offsets))
    field[4:7, 4:7, 4:7] *= 4
    assert target.has_hot_spot(target.pack(field, offsets))
