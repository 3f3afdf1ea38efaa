"""Running the chains of a run, from the start or from their checkpoints."""

import re
import time
from dataclasses import asdict, replace
from pathlib import Path

import filelock
import numpy as np
import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments import LightningEnvironment

from torchborg.errors import InputError, require
from torchborg.runs.chain import Chain
from torchborg.runs.header import Header, input_checksums
from torchborg.runs.prepare import prepare_model, survey_and_truth
from torchborg.runs.progress import ChainProgress
from torchborg.runs.record import Record
from torchborg.runs.run import Run
from torchborg.runs.store import checkpoint_path, header_path, started_chains
from torchborg.sampling.target import SamplerError
from torchborg.settings import Settings


def sample(settings: Settings, quiet: bool = False) -> Run:
    """Bring each chain in `settings.run_dir` up to `settings.samples`, and open the run."""
    folder, fabric = Path(settings.run_dir).expanduser(), _fabric(settings.device)
    resuming = bool(started_chains(folder))
    settings = replace(settings, chains=max(settings.chains, len(started_chains(folder))))
    header = _header(settings, folder, resuming)
    posterior, kernel = prepare_model(settings, header.survey)
    fabric.to_device(posterior)
    if not quiet:
        print(f"{header.survey}\n{'Resuming' if resuming else 'Starting'} {folder} on {fabric.device}", flush=True)

    folder.mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(folder / ".lock", timeout=0):
            require(resuming == bool(started_chains(folder)), f"Another job has just written to {folder}.")
            header.write(folder)
            for number in range(settings.chains):
                _drive(
                    Chain(posterior, kernel, settings.warmup, settings.seed, number), number, settings, folder, quiet
                )
    except filelock.Timeout:
        raise InputError(f"Another job is writing to {folder}. Wait for it, or choose another run_dir.") from None
    except SamplerError as error:
        raise InputError(f"{folder}: {error}") from error
    return Run(folder)


def _fabric(device: str) -> Fabric:
    match = re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", device)
    if not match:
        raise InputError(f"device must be auto, cpu, cuda or cuda:N, not {device}.")
    index, present = int(match[1] or 0), torch.cuda.device_count()
    on_gpu = device.startswith("cuda") or (device == "auto" and present > 0)
    require(index < present or not on_gpu, f"device={device}, but PyTorch sees {present} GPUs. Try device=cpu.")
    fabric = Fabric(
        accelerator="cuda" if on_gpu else "cpu",
        devices=[index] if on_gpu else 1,
        plugins=LightningEnvironment(),
    )
    fabric.launch()
    return fabric


def _header(settings: Settings, folder: Path, resuming: bool) -> Header:
    """The header of the run in the folder, if the settings continue it; or that of a new run."""
    checksums = input_checksums(settings)
    if not resuming:  # a run that never reached a checkpoint has nothing to lose, but other files may have
        if header_path(folder).exists():
            Header.read(folder)
        require(not any(folder.glob("chain_*/checkpoint.h5")), f"{folder} has lost chain 0. Choose another run_dir.")
        return Header(asdict(settings), checksums, *survey_and_truth(settings))
    header = Header.read(folder)
    differences = header.differences(settings, checksums)
    require(
        not differences,
        f"{folder} holds a different run. Choose another run_dir, or undo these differences:\n  "
        + "\n  ".join(differences),
    )
    return replace(header, settings=asdict(settings))


def _resume(chain: Chain, number: int, folder: Path) -> Record:
    """A chain's record, if the model still gives its last likelihood: the settings cannot show edited code."""
    record = Record.resume(folder, number, chain.device)
    then = record.traces["log_likelihood"][-1]
    now = chain.measure(chain.posterior.fields(record.state.white_noise), record.state.vectors)["log_likelihood"]
    require(
        np.allclose(now, then, rtol=1e-6, atol=0.05),
        f"{folder} holds a different run: the code of a layer has changed, and the last sample's log-likelihood "
        f"is now {now.sum():.1f} instead of {then.sum():.1f}. Choose another run_dir.",
    )
    return record


def _drive(chain: Chain, number: int, settings: Settings, folder: Path, quiet: bool) -> None:
    started = checkpoint_path(folder, number).exists()
    record = _resume(chain, number, folder) if started else Record(folder, number, chain.start())
    total, due = settings.warmup + settings.samples, time.monotonic() + settings.checkpoint_seconds
    with ChainProgress(f"chain {number}", record.state.iteration, total, quiet) as progress:
        while record.state.iteration < total:
            record.state, fields, row = chain.advance(record.state)
            record.add_row(row)
            samples = record.state.iteration - settings.warmup
            if samples > 0:
                record.add_moments(fields)
                if samples % settings.save_every == 0:
                    record.save_fields(samples, fields)
            note = f"step {record.state.step_size:.3f}, linear bias {row['linear_bias'].mean():.2f}"
            progress.step("sampling" if samples > 0 else "warm-up", note)
            if time.monotonic() >= due or record.state.iteration == total:
                record.checkpoint()
                progress.log_line()
                due = time.monotonic() + settings.checkpoint_seconds
