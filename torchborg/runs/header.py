"""What a run is a run of: its settings, its data and, for a mock, the truth."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from torchborg.errors import InputError
from torchborg.runs.inputs import flatten
from torchborg.runs.store import Tree, header_path, read_tree, write_tree
from torchborg.settings import Settings
from torchborg.survey.data import Survey

# A resumed run may change these, because they leave the posterior and the sampler's tuning alone.
FREE = {"run_dir", "data_dir", "samples", "chains", "save_every", "device", "checkpoint_seconds"}
FREE |= {"ranks_per_chain", "concurrent_chains", "loggers"}
FREE |= {"target_ess", "max_samples", "init_from", "cache_dir", "plot", "mirror"}
FREE |= {"lensing_map", "lensing_frame", "output", "trust", "formats", "last", "published_bias", "landmarks"}
ASSUMED = {"cosmology.w0": -1.0, "cosmology.wa": 0.0, "ap.enabled": False}  # of a run stored without them


@dataclass(frozen=True)
class Header:
    """The contents of run.h5. `checksums` has the SHA-256 of each input file, by its option.

    `power_table` has the rows k and P(k), if the prior came from a table.
    """

    settings: dict[str, Any]
    checksums: dict[str, str]
    survey: Survey
    truth: Tree | None
    power_table: NDArray | None = None

    def write(self, folder: Path) -> None:
        tree = {name: json.dumps(getattr(self, name), indent=1) for name in ("settings", "checksums")}
        optional = {name: value for name in ("truth", "power_table") if (value := getattr(self, name)) is not None}
        write_tree(header_path(folder), tree | self.survey.tree() | optional)

    @classmethod
    def read(cls, folder: Path) -> "Header":
        if not header_path(folder).is_file():
            inner = ", ".join(str(path.parent) for path in sorted(folder.glob("*/run.h5"))[:5])
            raise InputError(f"There is no run in {folder}: it has no run.h5." + f" Try {inner}." * bool(inner))
        tree = read_tree(header_path(folder))
        return cls(
            json.loads(tree["settings"]),
            json.loads(tree["checksums"]),
            Survey.from_tree(tree),
            tree.get("truth"),
            tree.get("power_table"),
        )

    def differences(self, settings: Settings, checksums: dict[str, str]) -> list[str]:
        """How a command's model or data differ from this run's. Files are compared by content."""
        old, new = ASSUMED | dict(flatten(self.settings)), dict(flatten(json.loads(json.dumps(asdict(settings)))))
        found = []
        for key in old | new:
            switch = f"{(group := key.partition('.')[0])}.enabled"
            if group in FREE or (switch in new and key != switch and not (old[switch] and new[switch])):
                continue
            if key == "shells" and settings.catalogues:  # it has no effect there, and its default has changed
                continue
            if key == "auto_veto" and key not in old:  # a run of 0.1.0 goes on with the survey that it stored
                continue
            if key in checksums and key in self.checksums:
                if checksums[key] != self.checksums[key]:
                    found.append(f"{key}: the content of {new[key]} is not what the run read from {old[key]}")
            elif old.get(key) != new.get(key):
                found.append(f"{key}: the run has {old.get(key)}, the command {new.get(key)}")
        return found
