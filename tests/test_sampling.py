import numpy as np
import pytest
import torch

from torchborg.analysis.convergence import ess_and_rhat
from torchborg.sampling.blocks import update_block
from torchborg.sampling.hmc import HMC, integrate
from torchborg.sampling.target import SamplerError, half_square
from torchborg.sampling.tuning import count_rejections, curvature, tuned_step, whitening

KERNEL = HMC(step_size=0.1, length=1.5, target_acceptance=0.7, max_gradients=30)
WIDTHS = torch.linspace(0.3, 1, 200, dtype=torch.float64)


def gaussian(x):
    return -half_square(x / WIDTHS)


def tuned_chain(log_density, start, step=0.1, warmup=100, samples=400):
    generator, position, moves, rejections = torch.Generator().manual_seed(1), start, [], 0
    for iteration in range(warmup + samples):
        moves.append(KERNEL.step(log_density, position, step, generator))
        rejections = count_rejections(rejections, moved=moves[-1].position is not position)
        position = moves[-1].position
        if iteration < warmup:
            step = tuned_step(step, moves[-1].acceptance, KERNEL.target_acceptance, iteration / warmup)
    return torch.stack([move.position for move in moves[warmup:]]), moves, step


def test_hmc_samples_a_gaussian_at_its_target_acceptance():
    draws, moves, _ = tuned_chain(gaussian, WIDTHS * torch.randn(200), samples=1000)
    assert (draws / WIDTHS).var() == pytest.approx(1, abs=0.03)
    assert np.mean([move.acceptance for move in moves[100:]]) == pytest.approx(0.7, abs=0.12)


def test_the_right_mass_makes_a_stiff_target_easy():
    widths, generator, draws = WIDTHS**6, torch.Generator().manual_seed(0), [WIDTHS**6 * torch.randn(200)]
    for _ in range(300):
        move = KERNEL.step(
            lambda x: -half_square(x / widths), draws[-1], 0.3, generator, mass=lambda v, p: v * widths ** (-2 * p)
        )
        draws.append(move.position)
    assert (torch.stack(draws).var(0) / widths**2).mean() == pytest.approx(1, abs=0.04)


def test_a_wrong_gradient_leaves_hmc_exact():
    def softened(x):
        return (-half_square(x)).detach() - 0.6 * (half_square(x) - half_square(x).detach())

    draws, _, _ = tuned_chain(softened, torch.zeros(3).double(), step=0.5, warmup=0, samples=4000)
    assert draws.var() == pytest.approx(1, abs=0.08)  # the gradient alone would give 1.67


def test_second_chances_leave_a_skewed_target_exact():
    def log_gamma(x):
        return (2 * x - x.exp()).sum()  # the logarithm of a Gamma(2) variable

    draws, moves, _ = tuned_chain(log_gamma, torch.zeros(4).double(), step=0.8, warmup=0, samples=6000)
    assert np.mean([move.gradients > 4 for move in moves]) > 0.3
    assert draws.exp().mean() == pytest.approx(2, abs=0.06)
    assert draws.var() == pytest.approx(np.pi**2 / 6 - 1, abs=0.04)


def test_the_integrator_is_reversible_and_of_second_order():
    start, push = WIDTHS * torch.randn(200), torch.randn(200).double()
    position, momentum = start.clone(), push.clone()
    error = integrate(gaussian, position, momentum, 0.04, 10)
    integrate(gaussian, position, momentum.neg_(), 0.04, 10)
    torch.testing.assert_close(position, start)
    assert error / integrate(gaussian, start, push, 0.02, 20) == pytest.approx(4, rel=0.05)


def test_a_nan_wall_is_rejected_counted_and_survived():
    def walled(x):
        return -half_square(x) + 0 * (1.5 - x[0]).sqrt()

    draws, moves, step = tuned_chain(walled, torch.zeros(4).double(), step=3.0)
    assert draws[:, 0].max() < 1.5
    assert draws[:, 1:].var() == pytest.approx(1, abs=0.2)
    assert any(move.energy_error == np.inf and move.acceptance == 0 for move in moves)
    assert 0.05 < step < 3


def test_a_stuck_chain_is_an_error():
    with pytest.raises(SamplerError, match="stuck"):
        tuned_chain(lambda x: x.sum() * torch.nan, torch.zeros(2))


def test_pyro_block_samples_a_correlated_gaussian_and_leaves_the_global_generator():
    covariance = torch.tensor([[1.0, 0.9], [0.9, 1.0]]).double() * 1e-4
    target = torch.distributions.MultivariateNormal(torch.tensor([3.0, -1.0]).double(), covariance)
    metric, generator = curvature(target.log_prob, target.mean), torch.Generator().manual_seed(0)
    torch.testing.assert_close(metric, covariance.inverse())
    before, draws = torch.get_rng_state(), [target.mean]
    for _ in range(800):
        draws.append(update_block(target.log_prob, draws[-1], whitening(metric), 0.3, generator).position)
    torch.testing.assert_close(torch.stack(draws).T.cov(), covariance, rtol=0.15, atol=0)
    assert torch.equal(before, torch.get_rng_state())


def test_diagnostics_know_ar1_constant_and_drifting_chains():
    trace = np.random.default_rng(0).standard_normal((20_000, 3))
    for row in range(1, len(trace)):
        trace[row, 0] += 0.8 * trace[row - 1, 0]
    trace[:, 1], trace[:, 2] = 5.0, trace[:, 2] + np.linspace(0, 3, len(trace))
    for chains in ([trace], np.split(trace, 2)):
        ess, rhat = ess_and_rhat(chains)
        assert ess[0] == pytest.approx(20_000 * 0.2 / 1.8, rel=0.15)
        assert rhat[0] < 1.01
        assert (ess[1], rhat[1]) == (0, np.inf)
        assert rhat[2] > 1.2
