"""Running mean and variance of a field, in float64."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass
class Moments:
    """`squares` is the sum of squared differences from the mean."""

    count: int
    mean: Tensor
    squares: Tensor

    @classmethod
    def empty(cls, like: Tensor) -> "Moments":
        return cls(0, torch.zeros_like(like, dtype=torch.float64), torch.zeros_like(like, dtype=torch.float64))

    def add(self, mean: Tensor, count: int = 1, squares: Tensor | None = None) -> None:
        """Take in one sample, or the moments of several (Chan et al. 1979)."""
        difference, total = mean - self.mean, self.count + count
        self.mean.add_(difference, alpha=count / total)
        self.squares.addcmul_(difference, difference, value=self.count * count / total)
        if squares is not None:
            self.squares += squares
        self.count = total

    @property
    def std(self) -> Tensor:
        return (self.squares / (self.count - 1)).sqrt()
