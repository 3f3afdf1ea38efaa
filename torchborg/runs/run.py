"""Reading a run, finished or not."""

import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from torchborg.errors import require
from torchborg.runs.derived import Derived, StoredSample
from torchborg.runs.header import Header
from torchborg.runs.model import SHEET_FIELDS, Model, Snapshot, available
from torchborg.runs.moments import Moments
from torchborg.runs.record import STORED_FIELDS, read_traces, to_tensors
from torchborg.runs.spectra import Bands
from torchborg.runs.store import checkpoint_path, read_tree, sample_path, started_chains

FIELDS = ("white_noise", "initial_density", "density")


class Run:
    """A run on disk. Each call reads the latest checkpoints, and executes nothing from the run.

    Results that need a layer of the user's own import it only with `trust`.

    Attributes:
        settings: The resolved settings, as nested dicts.
        survey: The gridded data.
        observed: A boolean grid, true where any sub-catalogue has data.
        truth: For a mock, the true values of traced quantities; and the true fields, if it was drawn on this grid.
    """

    def __init__(self, folder: Path, trust: bool = False) -> None:
        header = Header.read(folder)
        self.folder, self.settings, self.survey = folder, header.settings, header.survey
        self.box, self.observed = header.survey.box, torch.from_numpy(header.survey.observed)
        self.truth = to_tensors(header.truth) if header.truth else None
        self.model, self.derived = Model(header, trust), Derived(folder)
        self._stored: list[StoredSample] | None = None

    @property
    def chains(self) -> list[int]:
        """The chains that have reached a checkpoint."""
        return started_chains(self.folder)

    @property
    def has_true_fields(self) -> bool:
        return "density" in (self.truth or {})

    @property
    def warmups(self) -> list[int]:
        """For each chain, its iterations of warm-up so far."""
        return [took or len(traces["gradients"]) for traces, took in self._read_traces()]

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
        chains = []
        for traces, took in self._read_traces():
            first = 0 if warmup else took or len(traces["gradients"])
            chains.append({name: rows[first:] for name, rows in traces.items()})
        return chains

    def to_arviz(self) -> Any:
        """The traces after warm-up as ArviZ data, with named axes. Chains are cut to the shortest that has samples."""
        from torchborg.runs.inference_data import inference_data  # ArviZ is slow to import

        chains = [chain for chain in self.traces() if len(chain["gradients"])]
        require(chains, f"{self.folder} has no samples after warm-up so far.")
        labels = {
            "catalogue": [catalogue.name for catalogue in self.survey.catalogues],
            "template": list(self.survey.template_names),
            "band": [f"{low:.2f}-{high:.2f}" for low, high in Bands(self.box, self.observed).edges],
        }
        return inference_data(chains, labels)

    def trace(self, name: str) -> Tensor:
        """One quantity after warm-up, with the chains end to end."""
        traces = self.traces()
        require(traces, f"{self.folder} has no checkpoint yet.")
        require(name in traces[0], f"There is no trace {name!r}. Choose from: {', '.join(traces[0])}.")
        return torch.from_numpy(np.concatenate([chain[name] for chain in traces]))

    def mean(self, field: str) -> Tensor:
        """The posterior mean of a field, over every sample of every chain; in real space, every stored one."""
        return self._moments(field, least=1).mean.to(getattr(torch, self.settings["dtype"]))

    def std(self, field: str) -> Tensor:
        """The posterior standard deviation of a field."""
        return self._moments(field, least=2).std.to(getattr(torch, self.settings["dtype"]))

    def samples(self, field: str) -> Iterator[Tensor]:
        """The stored samples of a field, chain by chain, each read or computed when it is asked for."""
        self._check_field(field)
        stored = self.stored()
        if field in STORED_FIELDS:
            return (sample.field(field) for sample in stored)
        if field == "initial_density":
            return map(self.model.initial_density, stored)
        measure = self.model.velocities() if field in SHEET_FIELDS else self.model.real_density()
        return (measure(sample)[field] for sample in stored)

    def stored(self, least: int = 0) -> list[StoredSample]:
        """The samples whose fields are on disk, chain by chain."""
        found = list(self._read_stored()) if self._stored is None else self._stored
        available(len(found) >= least, f"{self.folder} has {len(found)} stored samples so far, and this needs {least}.")
        return found

    def frozen(self) -> "Run":
        """The run with the samples that are stored now, so that results agree while more are being written."""
        run = copy.copy(self)
        run._stored = self.stored()
        return run

    def at(self, coords: Any, field: str = "density", redshift: ArrayLike | None = None) -> Any:
        """A field in the voxels nearest to a `SkyCoord`, which has comoving distances unless `redshift` is given.

        Returns:
            An astropy table with a row for each place: `mean` and `std`, which are NaN outside the box; `observed`,
            which is false outside the data, where the result is mostly the prior; and `in_box`.
        """
        from torchborg.runs.points import table_at  # astropy's coordinates are slow to import

        return table_at(self, coords, field, redshift)

    def evolve(self, sample: int | Tensor, a: float = 1.0) -> Snapshot:
        """A stored sample, by its index or as its white noise, at one scale factor throughout the box."""
        if not isinstance(sample, int | np.integer):
            require(not self.model.geometry, "Each sample of this run has its own cosmology: give evolve an index.")
            return self.model.snapshot(torch.as_tensor(sample), a)
        stored = self.stored()
        require(-len(stored) <= sample < len(stored), f"There is no index {sample} among {len(stored)} stored samples.")
        return self.model.snapshot(stored[sample].field("white_noise"), a, self.model.trial(stored[sample]))

    def __repr__(self) -> str:
        return f"Run {self.folder}; samples: {self.n_samples}, chains: {len(self.chains)}\n{self.survey}"

    def _read_stored(self) -> Iterator[StoredSample]:
        for chain, saved in [(chain, self._checkpoint(chain, "saved")) for chain in self.chains]:
            traces, took = read_traces(self.folder, chain, self.settings["warmup"])  # later, so it has their rows
            for n in map(int, saved):
                row = {name: values[took + n - 1] for name, values in traces.items()}
                yield StoredSample(chain, n, sample_path(self.folder, chain, n), row)

    def _read_traces(self) -> list[tuple[dict[str, NDArray], int]]:
        return [read_traces(self.folder, chain, self.settings["warmup"]) for chain in self.chains]

    def _checkpoint(self, chain: int, name: str) -> dict:
        return read_tree(checkpoint_path(self.folder, chain), name).get(name, {})

    def _check_field(self, field: str) -> None:
        known = (*FIELDS, "real_density", *SHEET_FIELDS)
        require(field in known, f"There is no field {field!r}. Choose from: {', '.join(known)}.")

    def _moments(self, field: str, least: int) -> Moments:
        self._check_field(field)
        if field in SHEET_FIELDS:
            return self.derived.moments("velocities", self.stored(least), self.model.velocities, only=field)[field]
        if field == "real_density":
            return self.derived.moments(field, self.stored(least), self.model.real_density)[field]
        total = Moments.empty(self.observed)
        for chain in self.chains:
            if own := self._checkpoint(chain, f"moments/{field}"):
                total.add(**to_tensors(own))
        available(total.count >= least, f"{self.folder} has {total.count} samples after warm-up so far.")
        return total


def open_run(run_dir: str | Path, trust: bool = False) -> Run:
    """Open the run in a folder, also while it is being written. `trust` lets it import the layers that it names."""
    return Run(Path(run_dir).expanduser(), trust)
