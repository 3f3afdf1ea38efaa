"""The forward model: one layer for each box of Figure 1 of Lavaux, Jasche & Leclercq (2019)."""

from torchborg.nn.alcock_paczynski import AlcockPaczynski
from torchborg.nn.bias import QuadraticBias
from torchborg.nn.cic import CIC
from torchborg.nn.foregrounds import Foregrounds
from torchborg.nn.likelihood import Overdispersed, Poisson, RobustPoisson
from torchborg.nn.linear import LinearField
from torchborg.nn.lpt import LPT
from torchborg.nn.pm import PM
from torchborg.nn.power_law import BrokenPowerLawBias, PowerLawBias

__all__ = [
    "CIC",
    "LPT",
    "PM",
    "AlcockPaczynski",
    "BrokenPowerLawBias",
    "Foregrounds",
    "LinearField",
    "Overdispersed",
    "Poisson",
    "PowerLawBias",
    "QuadraticBias",
    "RobustPoisson",
]
