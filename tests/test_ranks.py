"""Jobs of several processes, each with one thread."""

import csv
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import filelock
import numpy as np
import psutil
import pytest
import torch
from helpers import TINY, assert_same_chain

import torchborg as tb
from torchborg.runs import store
from torchborg.runs.chain import Chain
from torchborg.runs.coordinates import Coordinates, inverse_root_mass
from torchborg.runs.launch import spawn
from torchborg.runs.team import ALONE, Team

OPTIONS = (*TINY, "shells=2", "dtype=float64", "chains=2")
SAMPLE = ("-m", "torchborg", "sample", *OPTIONS)


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        yield
    torch.set_num_threads(before)


def sample(folder, *options):
    return tb.sample(tb.configure(*OPTIONS, f"run_dir={folder}", "concurrent_chains=1", *options), quiet=True)


@pytest.fixture(scope="module")
def in_turn(tmp_path_factory):
    return sample(tmp_path_factory.mktemp("in_turn"), "loggers=[csv,tensorboard]")


def running(folder, *options):
    """A job that will not finish, once it has a checkpoint."""
    command = [sys.executable, *SAMPLE, f"run_dir={folder}", "checkpoint_seconds=0", "samples=100000", *options]
    job = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    while job.poll() is None and not store.checkpoint_path(folder, 0).exists():
        time.sleep(0.01)
    return job


def assert_same_start(a, b):
    """Rounding differs with the ranks, and the dynamics then amplify it."""
    assert a.n_samples == b.n_samples
    for ours, theirs in zip(a.traces(warmup=True), b.traces(warmup=True), strict=True):
        for name in ("power", "parameters", "step_size"):
            np.testing.assert_allclose(ours[name][:3], theirs[name][:3], rtol=1e-7, atol=1e-9)


def value_and_gradient(team):
    """A footprint that is off-centre, so that the slabs are uneven."""
    box = ("box.shape=[40,20,20]", "box.size=[1600,800,800]", "box.corner=[-2000,-600,100]")
    settings = tb.configure(*OPTIONS, *box, "z_min=0.35", "z_max=0.45", "gravity.supersampling=2")
    model = tb.Posterior(settings, tb.load_survey(settings), team)
    origins, tracers = model.starting_vectors, [tracer.log_density for tracer in model.tracers]
    target = Coordinates(model, tracers, inverse_root_mass(model), origins, torch.diag_embed(origins * 0 + 1e-2))
    position = target.noise(torch.Generator().manual_seed(0))
    results = (*target(position), model.fields(target.unpack(position)[0])["density"])
    return results, len(model.observe.plan(position)[0].work)


def save_shared(folder, rank):
    torch.save(value_and_gradient(rank.team), folder / f"{rank.team.index}.pt")


@pytest.mark.parametrize("ranks", [2, 3])
def test_a_shared_posterior_equals_a_single_one(tmp_path, monkeypatch, ranks):
    monkeypatch.setattr("lightning.fabric.connector._IS_INTERACTIVE", ranks == 2)  # as in a notebook
    spawn(partial(save_shared, tmp_path), [torch.device("cpu")], ranks, ranks)
    expected, all_slabs = value_and_gradient(ALONE)
    found, slabs = zip(*(torch.load(tmp_path / f"{index}.pt") for index in range(ranks)), strict=True)
    assert sum(slabs) == all_slabs
    assert max(slabs) > min(slabs) + 1
    torch.testing.assert_close(found[0], expected, rtol=1e-11, atol=1e-10)
    torch.testing.assert_close(found[-1], found[0], rtol=0, atol=0)


def test_tasks_are_dealt_once_and_evenly():
    costs = np.random.default_rng(0).random(16)
    hands = [Team(index, 3).own(costs) for index in range(3)]
    assert sorted(task for hand in hands for task in hand) == list(range(16))
    assert np.ptp([costs[hand].sum() for hand in hands]) < costs.max()


def test_concurrent_chains_stop_on_sigterm_and_resume_unchanged(tmp_path, in_turn):
    job = running(tmp_path)
    assert len([rank for rank in job.children() if "spawn_main" in rank.cmdline()[-2]]) == 2
    job.terminate()
    errors = job.communicate()[1]
    assert "Stopped by SIGTERM" in errors
    assert "Traceback" not in errors
    assert job.returncode == 143
    assert_same_chain(sample(tmp_path), in_turn)


def test_a_dead_rank_ends_the_job_and_fewer_ranks_resume_it(tmp_path, in_turn):
    job = running(tmp_path, "chains=1", "ranks_per_chain=2")
    job.children()[-1].kill()
    errors = job.communicate(timeout=120)[1]
    assert "Rank 1 was killed by SIGKILL" in errors
    assert "Traceback" not in errors
    assert job.returncode == 1
    assert_same_start(sample(tmp_path), in_turn)


def test_two_torchrun_nodes_share_each_chain(tmp_path, in_turn):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = (sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1")
    options = (*SAMPLE, "ranks_per_chain=2", f"run_dir={tmp_path}")
    environment = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    nodes = [
        subprocess.Popen(
            [*launcher, f"--master-port={port}", f"--node-rank={n}", *options], stdout=subprocess.PIPE, env=environment
        )
        for n in range(2)
    ]
    first, second = (node.communicate(timeout=600)[0] for node in nodes)
    assert [node.returncode for node in nodes] == [0, 0]
    assert b"linear bias" in first
    assert not second
    assert_same_start(tb.open_run(tmp_path), in_turn)


def test_a_sweep_through_submitit_gives_a_folder_a_job(command, in_turn):
    command("sample", *OPTIONS, "--multirun", "hydra/launcher=submitit_local", "chains=1,2", "run_dir=sweep")
    assert tb.open_run("sweep/chains=1").chains == [0]
    assert_same_chain(tb.open_run("sweep/chains=2"), in_turn)


def test_slurms_warning_saves_the_last_iteration_and_requeues(tmp_path, monkeypatch):
    scontrol, advance = tmp_path / "scontrol", Chain.advance
    scontrol.write_text(f'#!/bin/sh\necho "$@" > "{tmp_path}/asked"\n')
    scontrol.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("SLURM_JOB_ID", "77")

    def warned(chain, state):
        if state.iteration == 4:
            signal.raise_signal(signal.SIGUSR1)
        return advance(chain, state)

    monkeypatch.setattr(Chain, "advance", warned)
    with pytest.raises(SystemExit):
        sample(tmp_path / "run")
    assert tb.open_run(tmp_path / "run").warmups == [5]
    assert (tmp_path / "asked").read_text() == "requeue 77\n"
    assert signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL


def test_a_run_whose_first_chain_has_no_checkpoint_resumes(tmp_path, in_turn):
    copy = shutil.copytree(in_turn.folder, tmp_path / "copy")
    shutil.rmtree(copy / "chain_0")
    assert tb.open_run(copy).chains == [1]
    assert_same_chain(sample(copy, "chains=1"), in_turn)


def test_a_chain_that_a_stray_rank_holds_is_refused(in_turn):
    with filelock.FileLock(in_turn.folder / "chain_1/.lock"), pytest.raises(tb.InputError, match="Another job"):
        sample(in_turn.folder, "samples=12")


def test_each_chain_logs_its_whole_trace_once(tmp_path, in_turn):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = sample(shutil.copytree(in_turn.folder, tmp_path / "copy"), "samples=12", "loggers=[csv,tensorboard]")
    expected, name = run.traces(warmup=True)[1]["linear_bias"][:, 1], "linear_bias/shell_1"
    with Path(run.folder, "chain_1/csv/metrics.csv").open() as file:
        assert [float(row[name]) for row in csv.DictReader(file)] == expected.tolist()
    events = EventAccumulator(str(run.folder / "chain_1/tensorboard")).Reload().Scalars(name)
    np.testing.assert_allclose([event.value for event in events], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "environment", "message"),
    [
        (["ranks_per_chain=2"], {"SLURM_STEP_NUM_TASKS": "3"}, "multiple of ranks_per_chain=2"),
        ([], {"SLURM_STEP_NUM_TASKS": "3"}, "started 3 ranks"),
        (["ranks_per_chain=2", "bias._target_=__main__.Mine"], {}, "move it into a module"),
        (["ranks_per_chain=50"], {}, "too few for 50 ranks"),
        (["loggers=wandb"], {}, "no logger 'wandb'"),
    ],
)
def test_impossible_jobs_are_refused(tmp_path, monkeypatch, options, environment, message):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(tb.InputError, match=message):
        sample(tmp_path / "run", *options)
    assert not (tmp_path / "run").exists()
