"""Runs that a released version wrote must open, whole, in every later one. Never regenerate these files."""

from pathlib import Path

import pytest

import torchborg as tb


def test_format_1_opens_whole():
    run = tb.open_run(Path(__file__).parent / "data" / "run_v1")
    assert run.box == tb.Box((10, 8, 10), (600, 480, 600), (-1009.7, -398.4, 133.2))
    assert (run.n_samples, run.gradients, run.settings["cell"]) == (4, 34, 60)
    assert run.survey.on_grid("counts").sum() == 1190
    assert run.truth["density"].shape == run.observed.shape == run.box.shape
    assert run.mean("density").norm() == pytest.approx(4.121305, rel=1e-5)
    assert run.std("white_noise").mean() == pytest.approx(0.406104, rel=1e-5)
    assert run.trace("linear_bias").mean() == pytest.approx(1.625957, rel=1e-5)
    assert [float(field.norm()) for field in run.samples("density")] == pytest.approx([4.403879, 4.518618], rel=1e-5)
