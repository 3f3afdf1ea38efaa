"""Cloud-in-cell painting."""

from torch import Tensor, nn

from torchborg.box import Box
from torchborg.errors import require
from torchborg.kernels.backend import backend_for
from torchborg.kernels.cic import PaintParticles


class CIC(nn.Module):
    """Positions (..., 3) in Mpc/h of equal particles to their density contrast on the periodic grid."""

    def __init__(self, box: Box) -> None:
        super().__init__()
        self.box = box

    def forward(self, positions: Tensor) -> Tensor:
        require(
            positions.shape[-1:] == (3,) and positions.numel(),
            f"Positions must have shape (n, 3) with n > 0, not {tuple(positions.shape)}.",
        )
        return PaintParticles.apply(positions.reshape(-1, 3), self.box, backend_for(positions))

    def extra_repr(self) -> str:
        return f"shape={self.box.shape}"
