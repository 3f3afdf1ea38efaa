"""Starting a chain where another run ended, on the same grid or another."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from torchborg.box import Box
from torchborg.errors import require
from torchborg.runs.header import Header
from torchborg.runs.store import checkpoint_path, read_tree, started_chains


class Parent:
    """The run that `init_from` names, checked against the run that starts from it."""

    def __init__(self, folder: Path, child: Header) -> None:
        self.folder, self.header, self.child = folder, Header.read(folder), child
        self.chains = started_chains(folder)
        require(self.chains, f"init_from={folder} has no checkpoint yet.")
        centres = child.survey.box.centres(np.flatnonzero(child.survey.observed))
        require(
            np.mean(self.header.survey.box.nearest_voxel(centres) >= 0) > 0.5,
            f"init_from={folder} is a run of another part of space: its box holds under half of this survey.",
        )

    def start(self, number: int) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """The white noise for a chain; and the tracers' parameters and the geometry, if they mean the same in both."""
        state = read_tree(checkpoint_path(self.folder, self.chains[number % len(self.chains)]), "state")["state"]
        field = regrid(torch.from_numpy(state["white_noise"]), self.header.survey.box, self.child.survey.box)
        old, new = (
            (
                *(header.settings[group] for group in ("bias", "likelihood")),
                *(header.survey.box, header.survey.template_names, [c.name for c in header.survey.catalogues]),
            )
            for header in (self.header, self.child)
        )
        same_priors = "geometry" in state and self.header.settings["ap"] == self.child.settings["ap"]
        geometry = torch.from_numpy(state["geometry"]) if same_priors else None
        return field, torch.from_numpy(state["vectors"]) if old == new else None, geometry


def regrid(white_noise: Tensor, old: Box, new: Box, periodic: bool = False) -> Tensor:
    """The same white noise on another grid: zero in modes that either lacks, and past a box that is not `periodic`."""
    if old == new:
        return white_noise
    for axis, (source, target) in enumerate(zip(old.axes(), new.axes(), strict=True)):
        source, target, n = source.ravel(), target.ravel(), old.shape[axis]
        k = 2 * np.pi * np.fft.fftfreq(n, old.cell[axis])
        k = k[abs(k) < 0.999 * np.pi / max(old.cell[axis], new.cell[axis])]
        weights = (np.exp(1j * np.outer(target, k)) @ np.exp(-1j * np.outer(k, source))).real / n
        weights[abs(target - source.mean()) > (old.size[axis] + old.cell[axis]) / 2] *= periodic
        matrix = white_noise.new_tensor(weights * np.sqrt(new.cell[axis] / old.cell[axis]))
        white_noise = torch.tensordot(white_noise, matrix, ([0], [1]))  # the new axis goes last
    return white_noise
