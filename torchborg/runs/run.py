"""Reading a run, finished or not."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchborg.errors import require
from torchborg.runs.header import Header
from torchborg.runs.moments import Moments
from torchborg.runs.record import STORED_FIELDS, to_tensors
from torchborg.runs.store import checkpoint_path, read_tree, sample_path, started_chains

FIELDS = ("white_noise", "initial_density", "density")


class Run:
    """A run on disk. Each call reads the latest checkpoints, and executes nothing from the run.

    Attributes:
        settings: The resolved settings, as nested dicts.
        survey: The gridded data.
        observed: A boolean grid, true where any sub-catalogue has data.
        truth: For a mock, the true fields and the true values of the traced quantities.
    """

    def __init__(self, folder: Path) -> None:
        header = Header.read(folder)
        self.folder, self.settings, self.survey = folder, header.settings, header.survey
        self.box, self.observed = header.survey.box, torch.from_numpy(header.survey.observed)
        self.truth = to_tensors(header.truth) if header.truth else None
        self.warmup: int = header.settings["warmup"]

    @property
    def chains(self) -> list[int]:
        """The chains that have reached a checkpoint."""
        return started_chains(self.folder)

    @property
    def n_samples(self) -> int:
        """Samples after warm-up, over all chains."""
        return sum(len(traces["gradients"]) for traces in self.traces())

    @property
    def gradients(self) -> int:
        """Gradients of the whole model after warm-up, over all chains."""
        return sum(int(traces["gradients"].sum()) for traces in self.traces())

    def traces(self, warmup: bool = False) -> list[dict[str, NDArray]]:
        """For each chain, the traced quantities, with iterations as their first axis."""
        first = 0 if warmup else self.warmup
        trees = (self._checkpoint(chain, "traces") for chain in self.chains)
        return [{name: rows[first:] for name, rows in tree.items()} for tree in trees]

    def trace(self, name: str) -> Tensor:
        """One quantity after warm-up, with the chains end to end."""
        traces = self.traces()
        require(traces, f"{self.folder} has no checkpoint yet.")
        require(name in traces[0], f"There is no trace {name!r}. Choose from: {', '.join(traces[0])}.")
        return torch.from_numpy(np.concatenate([chain[name] for chain in traces]))

    def mean(self, field: str) -> Tensor:
        """The posterior mean of a field, over every sample of every chain."""
        return self._moments(field, least=1).mean.to(getattr(torch, self.settings["dtype"]))

    def std(self, field: str) -> Tensor:
        """The posterior standard deviation of a field."""
        return self._moments(field, least=2).std.to(getattr(torch, self.settings["dtype"]))

    def samples(self, field: str) -> Iterator[Tensor]:
        """The stored samples of a field, chain by chain, each read when it is asked for."""
        require(field in STORED_FIELDS, f"Samples hold {' and '.join(STORED_FIELDS)}, not {field!r}.")
        paths = [sample_path(self.folder, c, n) for c in self.chains for n in self._checkpoint(c, "saved")]
        return (torch.from_numpy(read_tree(path, field)[field]) for path in paths)

    def __repr__(self) -> str:
        return f"Run {self.folder}: {self.n_samples} samples in {len(self.chains)} chains\n{self.survey}"

    def _checkpoint(self, chain: int, name: str) -> dict:
        return read_tree(checkpoint_path(self.folder, chain), name).get(name, {})

    def _moments(self, field: str, least: int) -> Moments:
        require(field in FIELDS, f"There is no field {field!r}. Choose from: {', '.join(FIELDS)}.")
        total = Moments.empty(self.observed)
        for chain in self.chains:
            if own := self._checkpoint(chain, f"moments/{field}"):
                total.add(**to_tensors(own))
        require(total.count >= least, f"{self.folder} has {total.count} samples after warm-up so far.")
        return total


def open_run(run_dir: str | Path) -> Run:
    """Open the run in a folder, also while it is being written."""
    return Run(Path(run_dir).expanduser())
