import numpy as np
import pytest
import torch
from helpers import assert_gradient, relative_error
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import torchborg as tb

LIKELIHOODS = [tb.Poisson, tb.RobustPoisson, tb.Overdispersed]


def small_survey(weighted=False):
    counts = torch.poisson(torch.full((60,), 2.0)).double()
    counts[:15] = 0  # the first patch is empty
    return counts * (0.5 + torch.rand(60)) if weighted else counts, torch.arange(60) // 15 * 7


def intensities():
    return 0.2 + torch.rand(2, 60, dtype=torch.float64)


def test_bias_and_eq10_agree_with_borg(reference):
    case = {name: torch.tensor(values) for name, values in reference("robust_likelihood").items()}
    delta, seen = case["delta"].requires_grad_(), case["response"] > 0
    galaxies = tb.QuadraticBias(case["cholesky"])(delta)
    value = tb.RobustPoisson(case["counts"][seen], case["patch"][seen])((case["response"] * galaxies)[seen])
    value.backward()
    assert relative_error(galaxies, case["galaxy_density"]) < 1e-5
    assert relative_error(value, case["log_likelihood"]) < 1e-5
    assert relative_error(delta.grad, case["gradient"]) < 1e-5


@given(st.lists(st.floats(-3, 3), min_size=14, max_size=14))
def test_bias_is_the_polynomial_that_it_reports(entries):
    bias, d = tb.QuadraticBias(torch.tensor(entries, dtype=torch.float64)), torch.randn(4, 6, 2).double()
    c = torch.nn.functional.interpolate(torch.nn.functional.avg_pool3d(d[None, None], 2), scale_factor=2)[0, 0]
    terms = torch.stack([d, d**2, d**3, d**4, c, c**2, c**3, c**4, d * c, d**2 * c, d * c**2, d**2 * c**2], -1)
    torch.testing.assert_close(bias(d), 1 + terms @ bias.summary()["bias_coefficients"])
    assert (bias(d) >= 0).all()
    assert bias.log_prior().item() == pytest.approx(-0.5 * np.sum(np.square(entries)))


def test_foregrounds_multiply_and_stay_positive():
    maps = torch.tensor([[1.0, 3.0, 1.0, 3.0], [10.0, 10.0, 30.0, 30.0]])
    layer = tb.Foregrounds(maps).requires_grad_(False)
    layer.amplitudes.copy_(torch.tensor([0.1, -0.2]))
    factors = layer(torch.ones(4))
    torch.testing.assert_close(factors, torch.tensor([0.9 * 1.2, 1.1 * 1.2, 0.9 * 0.8, 1.1 * 0.8]))
    assert layer.log_prior() == pytest.approx(-2.5)
    in_map_units = (1 + layer.summary()["foreground_per_map_unit"][:, None] * maps).prod(0)
    torch.testing.assert_close(in_map_units / in_map_units.sum(), factors / factors.sum())
    layer.amplitudes[0] = 1.01
    assert layer.log_prior() == -torch.inf
    with pytest.raises(tb.InputError, match="must vary"):
        tb.Foregrounds(torch.ones(1, 4))


def test_poisson_is_scipys():
    (counts, _), (a, b) = small_survey(), intensities()
    likelihood = tb.Poisson(counts).requires_grad_(False)
    first = likelihood(a)
    likelihood.log_mean_density.fill_(0.7)
    expected = stats.poisson.logpmf(counts, a).sum() - stats.poisson.logpmf(counts, np.exp(0.7) * b).sum()
    assert first - likelihood(b) == pytest.approx(expected)


@pytest.mark.parametrize("weighted", [False, True])
def test_overdispersed_is_dirichlet_multinomial(weighted):
    counts, patch = small_survey(weighted)

    def expected(intensity, dispersion):
        total = 0
        for n, rate in zip(counts.view(4, -1)[1:].numpy(), intensity.view(4, -1)[1:].numpy(), strict=True):
            alpha = n.sum() * rate / rate.sum() / dispersion
            if weighted:
                total += (special.gammaln(alpha + n) - special.gammaln(alpha)).sum()
                total -= special.gammaln(alpha.sum() + n.sum()) - special.gammaln(alpha.sum())
            else:
                total += stats.dirichlet_multinomial.logpmf(n, alpha, int(n.sum()))
        return total

    a, b = intensities()
    found = tb.Overdispersed(counts, patch, 0.5)(a) - tb.Overdispersed(counts, patch, 2.0)(b)
    assert found.item() == pytest.approx(expected(a, 0.5) - expected(b, 2.0))


@pytest.mark.parametrize("weighted", [False, True])
def test_no_dispersion_is_eq10(weighted):
    data, intensity = small_survey(weighted), intensities()[0]
    assert tb.Overdispersed(*data, dispersion=0)(intensity).item() == pytest.approx(tb.RobustPoisson(*data)(intensity))


@pytest.mark.parametrize("kind", LIKELIHOODS[1:])
def test_patch_amplitudes_do_not_matter(kind):
    (counts, patch), intensity = small_survey(), intensities()[0]
    torch.testing.assert_close(kind(counts, patch)(intensity * (1 + patch)), kind(counts, patch)(intensity))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", LIKELIHOODS)
def test_likelihood_gradients_and_precision(kind, weighted):
    likelihood, intensity = kind(*small_survey(weighted)), intensities()[0]
    assert_gradient(likelihood, intensity)
    for name, value in likelihood.named_parameters():
        assert_gradient(lambda x, n=name: torch.func.functional_call(likelihood, {n: x}, intensity), value + 0.1)
    assert likelihood.float()(intensity.float()).dtype == torch.float64
