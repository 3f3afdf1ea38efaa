"""The forward model: one layer for each box of Figure 1 of Lavaux, Jasche & Leclercq (2019)."""

from torchborg.nn.bias import QuadraticBias
from torchborg.nn.cic import CIC
from torchborg.nn.foregrounds import Foregrounds
from torchborg.nn.likelihood import Overdispersed, Poisson, RobustPoisson
from torchborg.nn.linear import LinearField
from torchborg.nn.lpt import LPT

__all__ = [
    "CIC",
    "LPT",
    "Foregrounds",
    "LinearField",
    "Overdispersed",
    "Poisson",
    "QuadraticBias",
    "RobustPoisson",
]
