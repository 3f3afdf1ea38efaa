"""What each rank does: it brings its chains up to their goal, from the start or from their checkpoints."""

import errno
import math
import sys
import time
from collections.abc import Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from torchborg.errors import InputError, require
from torchborg.runs.chain import Chain
from torchborg.runs.header import Header
from torchborg.runs.inherit import Parent
from torchborg.runs.launch import Rank
from torchborg.runs.metrics import Metrics
from torchborg.runs.posterior import Posterior
from torchborg.runs.prepare import prepare_model
from torchborg.runs.progress import ChainProgress
from torchborg.runs.record import Record
from torchborg.runs.run import Run
from torchborg.runs.signals import StoppedError, StopRequest
from torchborg.runs.store import chain_folder, checkpoint_path, only_writer
from torchborg.runs.team import LostRankError
from torchborg.sampling.kernel import Kernel, SamplerError
from torchborg.settings import Settings

WRITING = 0.03  # the largest share of the time that checkpoints may take, unless checkpoint_seconds=0
FIRST_CHECK, CHECK_GROWTH = 32, 1.2  # samples in a chain at which `target_ess` is tested


@dataclass(frozen=True)
class Job:
    """The chains of a run whose header has been written."""

    settings: Settings
    folder: Path
    quiet: bool

    def __call__(self, rank: Rank, model: tuple[Posterior, Kernel] | None = None) -> None:
        model = model or prepare_model(self.settings, Header.read(self.folder).survey, rank.device, rank.team)
        goals = self._goals() if rank.everyone.leads else iter(())
        with StopRequest() as stop:
            try:
                while (samples := int(rank.everyone.largest(next(goals, -1))[0])) >= 0:
                    for number in rank.own(self.settings.chains):
                        self._run_chain(
                            Chain(*model, self.settings.warmup, self.settings.seed, number), samples, rank, stop
                        )
                        if stop.signal:
                            break
                    stop.adopt(*rank.everyone.largest(stop.signal))  # a launcher ends all ranks once one exits
                    if stop.signal:
                        break
            except SamplerError as error:
                raise InputError(f"{self.folder}: {error}") from error
            except LostRankError:
                if not stop.signal:  # else the launcher has ended the others
                    raise
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    error.strerror = f"{error.strerror} for {self.folder}. Make room, and the same command resumes"
                    error.args = (error.errno, error.strerror)  # which is what reaches the parent process
                raise
        if stop.signal:
            raise StoppedError(stop.signal)

    def _goals(self) -> Iterator[int]:
        """The samples that every chain must reach, round by round. Fixed rounds make a resumed run stop alike."""
        settings = self.settings
        if settings.target_ess is None:
            yield settings.samples
            return
        from torchborg.runs.convergence import FEWEST_EFFECTIVE, Convergence  # ArviZ is slow to import

        run, samples = Run(self.folder), FIRST_CHECK
        done = max((len(chain["gradients"]) for chain in run.traces()), default=0)
        while samples < settings.max_samples:
            if samples >= done:
                yield samples
                problems = Convergence.of(run.traces()).problems(max(settings.target_ess, FEWEST_EFFECTIVE))
                if not problems:
                    return
                if not self.quiet:
                    print(f"Going on from {samples} samples: {'; '.join(problems)}", file=sys.stderr)
            samples = math.ceil(CHECK_GROWTH * samples)
        yield settings.max_samples
        if not self.quiet:
            print(f"The chains have reached max_samples={settings.max_samples}.", file=sys.stderr)

    def _run_chain(self, chain: Chain, samples: int, rank: Rank, stop: StopRequest) -> None:
        with only_writer(chain_folder(self.folder, chain.number)) if rank.team.leads else nullcontext():
            self.extend(chain, self._record(chain), samples, stop, bar=rank.teams == 1)

    def _record(self, chain: Chain) -> Record:
        """A new record, or the stored one if the model still gives its last likelihood: code may have been edited."""
        folder, number, source = self.folder, chain.number, self.settings.init_from
        if not checkpoint_path(folder, number).exists():
            inherited = Parent(Path(source).expanduser(), Header.read(folder)).start(number) if source else ()
            return Record(folder, number, chain.start(*inherited))
        record = Record.resume(folder, number, chain.warmup.most, chain.device, with_moments=chain.team.leads)
        fields = chain.fields(record.state)
        if chain.team.leads:
            then, now = (
                record.traces["log_likelihood"][-1],
                chain.measure(fields, record.state.vectors)["log_likelihood"],
            )
            require(
                np.allclose(now, then, rtol=1e-6, atol=0.05),
                f"{folder} holds a different run: the code of a layer has changed, and the last sample's "
                f"log-likelihood is now {now.sum():.1f} instead of {then.sum():.1f}. Choose another run_dir.",
            )
        return record

    def extend(self, chain: Chain, record: Record, samples: int, stop: StopRequest, bar: bool = False) -> None:
        """Finish a chain's warm-up and bring it up to a number of samples. Its first rank alone keeps the record."""
        settings, team = self.settings, chain.team
        names = [catalogue.name for catalogue in chain.posterior.survey.catalogues]
        metrics = Metrics(chain_folder(self.folder, chain.number), settings.loggers * team.leads, names)
        due, stopping = time.monotonic() + settings.checkpoint_seconds, 0.0

        def finished() -> bool:
            return stopping > 0 or (record.state.warmup > 0 and record.state.samples >= samples)

        quiet = self.quiet or not team.leads
        with ChainProgress(f"chain {chain.number}", settings.warmup, samples, quiet, bar) as progress, closing(metrics):
            metrics.catch_up(record.traces, record.state.warmup)
            while not finished():
                try:
                    self._iterate(chain, record)
                    warmup, stopping = team.largest(record.state.warmup, stop.signal)
                except LostRankError:
                    if team.leads and record.traces and chain.device.type == "cpu":  # a GPU may be stuck in NCCL
                        record.checkpoint()
                    raise
                record.state = replace(record.state, warmup=int(warmup))
                stop.adopt(stopping)
                if not team.leads:
                    continue
                progress.show(record.state, record.traces["linear_bias"][-1].mean())
                if (began := time.monotonic()) >= due or finished():
                    record.checkpoint()
                    metrics.catch_up(record.traces, record.state.warmup)
                    progress.log_line()
                    ended, least = time.monotonic(), settings.checkpoint_seconds
                    due = ended + (least and max(least, (ended - began) / WRITING))

    def _iterate(self, chain: Chain, record: Record) -> None:
        record.state, fields, row = chain.advance(record.state)
        if not chain.team.leads:
            return
        record.add_row(row)
        if record.state.samples:
            record.add_moments(fields)
            if record.state.samples % self.settings.save_every == 0:
                record.save_fields(record.state.samples, fields)
        elif chain.warmup.is_over(record.traces):
            record.state = replace(record.state, warmup=record.state.iteration)
