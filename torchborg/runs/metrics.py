"""A chain's scalar traces, written by Lightning's loggers to be watched while it runs."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
from lightning.fabric.loggers import CSVLogger, Logger, TensorBoardLogger
from numpy.typing import NDArray

from torchborg.errors import require
from torchborg.runs.geometry import NAMES

OF_THE_CHAIN = ("step_size", "acceptance", "energy_error", "gradients", "discarded", *NAMES)
OF_EACH_CATALOGUE = ("log_likelihood", "linear_bias", "dispersion", "mean_density")


def require_loggers(names: list[str]) -> None:
    require(
        "tensorboard" not in names or find_spec("tensorboard") or find_spec("tensorboardX"),
        "loggers=tensorboard needs TensorBoard: pip install tensorboard",
    )


class Metrics:
    """Each log holds the chain up to its last checkpoint. A resumed chain writes its log afresh."""

    def __init__(self, folder: Path, names: list[str], catalogues: list[str]) -> None:
        self.catalogues, self.logged = catalogues, 0
        self.loggers: list[Logger] = []
        kinds = {"csv": (CSVLogger, "metrics.csv"), "tensorboard": (TensorBoardLogger, "events.out.tfevents.*")}
        for name in dict.fromkeys(names):
            kind, files = kinds[name]
            for stale in (folder / name).glob(files):
                stale.unlink()
            self.loggers.append(kind(folder, name="", version=name))

    def catch_up(self, traces: dict[str, list[NDArray]], warmup: int) -> None:
        """Log the iterations that are new. `warmup` is the number that warm-up took, or 0 while it lasts."""
        for step in range(self.logged, done := len(traces.get("gradients", ()))):
            row = {name: traces[name][step] for name in OF_THE_CHAIN if name in traces}
            row |= {"warmup": np.array(not 0 < warmup <= step)}
            row |= {f"power/band_{band}": value for band, value in enumerate(traces["power"][step])}
            for name in filter(traces.__contains__, OF_EACH_CATALOGUE):
                row |= {f"{name}/{c}": np.mean(x) for c, x in zip(self.catalogues, traces[name][step], strict=True)}
            for logger in self.loggers:
                logger.log_metrics({name: float(value) for name, value in row.items()}, step)
        self.logged = done
        for logger in self.loggers:
            logger.save()

    def close(self) -> None:
        for logger in self.loggers:
            logger.finalize("success")
