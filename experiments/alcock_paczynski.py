"""Whether the Alcock–Paczyński test can be trusted.

python experiments/alcock_paczynski.py coverage FOLDER [MOCKS]    # small mocks, with truths drawn from the prior
python experiments/alcock_paczynski.py rulers FOLDER              # ap_mock, on a shifted box and a finer lattice
python experiments/alcock_paczynski.py smooth                     # the density of zero initial conditions
"""

import itertools
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
from common import on_every_core, print_row
from numpy.typing import NDArray
from scipy import stats

import torchborg as tb
from torchborg.sampling.diagnostics import ess_and_rhat

NAMES = ("omega_m", "w0")
SMALL = ("mock.radius=6", "padding=30", "chains=1", "samples=60", "save_every=1000", "auto_veto=false")
SHIFT = np.array([0.37, 0.5, 0.21])  # of a cell


def against_truth(folder: Path, seed: int) -> NDArray:
    """For each parameter: the truth's rank among the samples, the mean's error, and the posterior's width."""
    prior, random = tb.configure("experiment=ap_mock").ap, np.random.default_rng([11, seed])
    truth = {name: random.uniform(*getattr(prior, name)) for name in NAMES}
    options = {"seed": seed, "run_dir": folder / f"mock_{seed}", "mock": truth | {"seed": seed}}
    run = tb.sample(tb.configure("experiment=ap_mock", *SMALL, **options), quiet=True)
    errors = np.array([run.trace(name).numpy() - truth[name] for name in NAMES])
    ranks = ((errors < 0).sum(1) + random.random(2)) / (errors.shape[1] + 1)
    print(seed, truth, ranks, errors.mean(1), errors.std(1), file=sys.stderr, flush=True)
    return np.array([ranks, errors.mean(1), errors.std(1)])


def coverage(folder: str, mocks: str = "40") -> None:
    found = np.array(on_every_core(partial(against_truth, Path(folder)), range(int(mocks))))
    print_row("Parameter", "Inside 68%", "Inside 95%", "p of uniform ranks", "Mean error", "Rms error", "Rms width")
    for name, (ranks, errors, widths) in zip(NAMES, found.transpose(2, 1, 0), strict=True):
        inside = (f"{np.sum(abs(ranks - 0.5) < level / 2)} of {mocks}" for level in (0.68, 0.95))
        mean, rms = f"{errors.mean():.3f} ± {stats.sem(errors):.3f}", np.sqrt(np.square([errors, widths]).mean(1))
        print_row(name, *inside, stats.kstest(ranks, "uniform").pvalue, mean, *rms, digits=3)


def variant(folder: Path, case: tuple[str, dict]) -> list[str]:
    run = tb.sample(tb.configure("experiment=ap_mock", run_dir=folder / case[0], **case[1]), quiet=True)
    cells = []
    for name in NAMES:
        draws, (ess, rhat) = run.trace(name), ess_and_rhat([chain[name] for chain in run.traces()])
        cells.append(f"{draws.mean():.3f} ± {draws.std():.3f} (ESS {ess:.0f}, R-hat {rhat:.3f})")
    return [case[0], *cells]


def rulers(folder: str) -> None:
    box = tb.load_survey(tb.configure("experiment=ap_mock")).box
    cases = {
        "as_shipped": {"concurrent_chains": 1},
        "shifted": {"chains": 1, "box": vars(box) | {"corner": box.corner + SHIFT * box.cell}},
        "supersampling_3": {"chains": 1, "samples": 100, "gravity": {"supersampling": 3}},
    }
    for row in on_every_core(partial(variant, Path(folder)), cases.items()):
        print_row(*row)


def smooth() -> None:
    settings = tb.configure("experiment=ap_mock")
    survey, prior = tb.load_survey(settings), (settings.ap.omega_m, settings.ap.w0)
    print_row("Supersampling", "Over the prior, the highest |mean δ|", "rms", "|δ|", "Share of the prior under 0.01")
    for supersampling in (1, 2, 3, 4):
        gravity = tb.LPT(survey.box, tb.Cosmology(), supersampling=supersampling)
        layer, trials = tb.AlcockPaczynski(gravity, survey.observed, *prior), (np.linspace(*ends, 5) for ends in prior)
        fields = (layer(torch.zeros(survey.box.shape), *pair)[survey.observed] for pair in itertools.product(*trials))
        sizes = np.abs([(delta.mean(), delta.square().mean().sqrt(), delta.abs().max()) for delta in fields])
        print_row(str(supersampling), *sizes.max(0), np.mean(sizes[:, 2] < 0.01), digits=4)


if __name__ == "__main__":
    {task.__name__: task for task in (coverage, rulers, smooth)}[sys.argv[1]](*sys.argv[2:])
