"""Exact Hamiltonian Monte Carlo."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from torchborg.sampling.target import LogDensity, Transition, half_square, value_and_gradient

# The three-stage integrator of Blanes, Casas & Sanz-Serna (2014), as shares of a step.
KICKS, DRIFTS = (0.11888, 0.38112, 0.38112, 0.11888), (0.2962, 0.4076, 0.2962)
SETTLING_LENGTH = 1.0
DIVERGENCE = 0.005  # energy error per dimension at which a settling trajectory is refused

Mass = Callable[[Tensor, float], Tensor]  # a vector and an exponent p, to Mᵖ times the vector


def unit_mass(vector: Tensor, exponent: float) -> Tensor:
    return vector


@dataclass(frozen=True)
class HMC:
    """Trajectories of random length, so that no frequency resonates, and a Metropolis test.

    Only the log-density's value has to be exact: a gradient that is approximate, but depends on
    the position alone, leaves the chain exact. Times are in units
    where a unit Gaussian of unit mass has frequency 1.

    Attributes:
        step_size: The time per gradient at which tuning starts.
        length: The mean time of a trajectory; each takes 1/4 to 7/4 of it.
        target_acceptance: What tuning aims at.
        max_gradients: The most that a trajectory of the mean length may take.
    """

    step_size: float
    length: float
    target_acceptance: float
    max_gradients: int

    def __post_init__(self) -> None:
        if not (0 < self.step_size < math.inf and 0 < self.length < math.inf and self.max_gradients > 0):
            raise ValueError("step_size, length and max_gradients must be positive")
        if not 0 < self.target_acceptance < 1:
            raise ValueError("target_acceptance must lie between 0 and 1")

    def step(
        self,
        log_density: LogDensity,
        position: Tensor,
        step_size: float,
        generator: torch.Generator,
        settling: bool = False,
        mass: Mass = unit_mass,
    ) -> Transition:
        """One trajectory. If it fails the test it goes as far again, and takes the same test there.

        That second chance keeps the chain exact (Campos & Sanz-Serna 2015), and turns work that
        would be lost into the long moves that slow modes need. `acceptance` is the first chance's.

        While `settling` it is short, and only a divergence is refused: far from equilibrium the
        energy error has one sign in every dimension, and the Metropolis test would pass nothing.
        """
        jitter, uniform = torch.rand(2, generator=generator, device=generator.device).tolist()
        allowance = -math.log1p(-uniform)  # the largest energy error that passes
        length = min(self.length, SETTLING_LENGTH) if settling else self.length
        steps = max(1, round(min(length / step_size, self.max_gradients) * (0.25 + 1.5 * jitter) / len(DRIFTS)))
        momentum, proposal = mass(torch.empty_like(position).normal_(generator=generator), 0.5), position.clone()

        def travel() -> float:
            error = float(integrate(log_density, proposal, momentum, len(DRIFTS) * step_size, steps, mass))
            return error if math.isfinite(error) else math.inf

        error, gradients = travel(), 1 + steps * len(DRIFTS)
        if settling:
            accepted = abs(error) < 1 + DIVERGENCE * position.numel()
            return Transition(proposal if accepted else position, float(accepted), error, gradients)
        accepted = error < allowance
        if not accepted and error < math.inf:
            accepted, gradients = error + travel() < allowance, 2 * gradients
        # In equilibrium this has the same mean as min(1, e^−error), and less scatter.
        acceptance = 1 - math.tanh(abs(error) / 2)
        return Transition(proposal if accepted else position, acceptance, error, gradients)


def integrate(
    log_density: LogDensity, position: Tensor, momentum: Tensor, time_step: float, steps: int, mass: Mass = unit_mass
) -> Tensor:
    """Move the position and momentum in place, and return the change in energy."""
    value, gradient = value_and_gradient(log_density, position)
    energy = half_square(mass(momentum, -0.5)) - value
    kick = KICKS[0]
    for _ in range(steps):
        for drift, next_kick in zip(DRIFTS, (*KICKS[1:-1], KICKS[-1] + KICKS[0]), strict=True):
            momentum.add_(gradient, alpha=kick * time_step)
            position.add_(mass(momentum, -1), alpha=drift * time_step)
            value, gradient = value_and_gradient(log_density, position)
            kick = next_kick
    momentum.add_(gradient, alpha=KICKS[-1] * time_step)
    return half_square(mass(momentum, -0.5)) - value - energy
