"""How far each particle would have to move to touch a region."""

import torch
from torch import Tensor

from torchborg.box import Box

HORIZON = 12  # voxels; any greater distance counts as this one, which errs on the safe side


def squared_clearance(box: Box, region: Tensor) -> Tensor:
    """For each cell, a lower bound in (Mpc/h)² on the squared move that lets its particles paint the region.

    Cell i spans the centres of voxels i and i + 1, and a particle paints the voxels less than one
    cell away along every axis. The squared distance separates into one periodic minimum an axis.
    """
    squared = torch.where(region, 0.0, float(HORIZON * box.cell.min()) ** 2).float()
    for axis, cell in enumerate(box.cell):
        n = box.shape[axis]
        extended = squared.index_select(axis, torch.arange(-HORIZON - 1, n + HORIZON + 2) % n)
        for offset in range(-HORIZON - 1, HORIZON + 3):
            gap = max(offset - 2, -offset - 1, 0) * cell
            torch.minimum(squared, extended.narrow(axis, offset + HORIZON + 1, n) + gap**2, out=squared)
    return squared
