"""The Triton back end against the Numba one: on the GPU where there is one, and interpreted otherwise."""

import copy
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import TINY, linear_field, relative_error, value_and_pullback

import torchborg as tb
from torchborg.runs.coordinates import Coordinates, inverse_root_mass
from torchborg.runs.graphs import replayed
from torchborg.sampling import hmc, langevin

pytest.importorskip("triton")
ON_GPU = torch.cuda.is_available()
BOX, COSMOLOGY = tb.Box((10, 6, 7), (300.0, 100.0, 110.0), (-90.0, 200.0, -30.0)), tb.Cosmology()
REGION = torch.zeros(BOX.shape, dtype=torch.bool)
REGION[2:4, 1:3, 6] = True
WARP = tb.AlcockPaczynski(tb.LPT(BOX, COSMOLOGY), ~REGION, (0.2, 0.5), (-1.3, -0.7), geometry_only=True)

LAYERS = {
    "linear": lambda: tb.LinearField(BOX, COSMOLOGY),
    "lpt": lambda: tb.LPT(BOX, COSMOLOGY),
    "plain": lambda: tb.LPT(BOX, COSMOLOGY, supersampling=1, rsd=False, a=0.5),
    "region": lambda: tb.LPT(BOX, COSMOLOGY, region=REGION),
    "wild": lambda: lambda delta: tb.LPT(BOX, COSMOLOGY, supersampling=3)(5 * delta),
    "softened": lambda: lambda delta: tb.LPT(BOX, COSMOLOGY)(delta, softening=2.0),
    "shared": lambda: lambda delta: sum(tb.LPT(BOX, COSMOLOGY).share(i, 2)(5 * delta) for i in range(2)),
    "second order": lambda: tb.LPT(BOX, COSMOLOGY, order=2, region=REGION),
    "pm": lambda: tb.PM(BOX, COSMOLOGY, steps=2, supersampling=1, mesh=2),
    "warped": lambda: lambda x: copy.deepcopy(WARP)(x, 0.35 + x[0, 0, 0] / 100, x[1, 1, 1] / 100 - 1, 1 + x[2, 2, 2]),
    "particles": lambda: lambda delta: tb.CIC(BOX)(tb.LPT(BOX, COSMOLOGY).particles(delta)[0]),
}


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-7), (torch.float32, 1e-4)])
@pytest.mark.parametrize("name", LAYERS)
def test_triton_agrees_with_numba(monkeypatch, name, dtype, tolerance):
    from torchborg.kernels import backend, cuda

    delta, cotangent = linear_field(BOX, dtype), torch.randn(BOX.shape, dtype=dtype)
    expected = value_and_pullback(LAYERS[name](), delta, cotangent)
    monkeypatch.setattr(backend, "import_module", lambda _: cuda)
    monkeypatch.setattr(cuda, "BATCH", 1200)  # several batches, the last one short
    device = "cuda" if ON_GPU else "cpu"
    found = value_and_pullback(LAYERS[name](), delta.to(device), cotangent.to(device))
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.dtype == dtype
        assert relative_error(ours, theirs) < tolerance


def test_a_trajectory_never_waits_for_the_device(monkeypatch, smooth_survey):
    from torchborg.kernels import backend, cuda

    template = (f"mask={smooth_survey}/mask.fits", f"+templates.east.path={smooth_survey}/east.fits")
    settings, device = tb.configure(*TINY, "cell=80", *template), "cuda" if ON_GPU else "cpu"
    model = tb.Posterior(settings, tb.load_survey(settings)).to(device)
    monkeypatch.setattr(backend, "import_module", lambda _: cuda)
    origins, generator = model.starting_vectors.to(device), torch.Generator(device)
    target = Coordinates(
        model, [*map(replayed, model.tracers)], inverse_root_mass(model), origins, torch.diag_embed(origins * 0 + 1e-3)
    )
    position, momentum = target.noise(generator), target.noise(generator)
    target(position)  # plans and graphs are made on first use
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        langevin.integrate(target, position, momentum, 0.01, 1, 0.3, generator)
        hmc.integrate(target, position, momentum, 0.01, 1)
    operations = {event.name for event in profile.events()}
    assert "aten::addcmul_" in operations
    assert not operations & {"aten::item", "aten::nonzero", "aten::masked_select", "cudaStreamSynchronize"}


def test_kernels_compile_for_an_h100(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    script = Path(__file__).with_name("compile_for_gpu.py")
    result = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("compiled") == 15


@pytest.mark.skipif(not ON_GPU, reason="needs a GPU")
def test_a_run_moves_between_devices(tmp_path):
    for device, samples in (("cuda", 4), ("cpu", 7), ("cuda", 10)):
        run = tb.sample(tb.configure(*TINY, f"run_dir={tmp_path}", f"device={device}", f"samples={samples}"))
    assert run.n_samples == 10
    assert run.std("density").isfinite().all()
    assert run.trace("acceptance").mean() > 0.3
