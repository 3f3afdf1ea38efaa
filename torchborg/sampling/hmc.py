"""Exact Hamiltonian Monte Carlo with unit mass."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from torchborg.sampling.target import LogDensity, Transition, half_square, value_and_gradient

# Shares of a step in the order kick, drift, kick, …, kick. Each drift costs one gradient.
INTEGRATORS = {
    "leapfrog": (0.5, 1.0, 0.5),
    "two_stage": (0.21178, 0.5, 0.57644, 0.5, 0.21178),
    "three_stage": (0.11888, 0.29620, 0.38112, 0.40760, 0.38112, 0.29620, 0.11888),
}
DIVERGENCE = 0.005  # energy error per dimension at which a settling trajectory is refused


@dataclass(frozen=True)
class HMC:
    """Trajectories of random length, so that no frequency resonates, and a Metropolis test.

    Times are in units where a unit Gaussian has frequency 1.

    Attributes:
        step_size: The time per gradient at which tuning starts.
        length: The mean time of a trajectory; each lies within half of it either way.
        target_acceptance: What tuning aims at.
        max_gradients: The most that a mean trajectory may take.
    """

    step_size: float = 0.02
    length: float = 1.5
    target_acceptance: float = 0.7
    max_gradients: int = 256
    integrator: str = "leapfrog"

    def __post_init__(self) -> None:
        if not (0 < self.step_size < math.inf and 0 < self.length < math.inf and self.max_gradients > 0):
            raise ValueError("step_size, length and max_gradients must be positive")
        if not 0 < self.target_acceptance < 1:
            raise ValueError("target_acceptance must lie between 0 and 1")

    def step(
        self, log_density: LogDensity, position: Tensor, step_size: float, generator: torch.Generator,
        settling: bool = False,
    ) -> Transition:  # fmt: skip
        """One trajectory.

        While `settling` it is short, and only a divergence is refused: far from equilibrium the
        energy error has one sign in every dimension, and the Metropolis test would pass nothing.
        """
        jitter, threshold = torch.rand(2, generator=generator, device=generator.device).tolist()
        shares = INTEGRATORS[self.integrator]
        stages = len(shares) // 2
        gradients = min(self.length / (3 if settling else 1) / step_size, self.max_gradients)
        steps = max(1, round(gradients * (0.5 + jitter) / stages))
        momentum = torch.empty_like(position).normal_(generator=generator)

        value, gradient = value_and_gradient(log_density, position)
        energy, proposal = half_square(momentum) - value, position.clone()
        for _ in range(steps):
            for index, share in enumerate(shares):
                if index % 2:
                    proposal.add_(momentum, alpha=share * stages * step_size)
                    value, gradient = value_and_gradient(log_density, proposal)
                else:
                    momentum.add_(gradient, alpha=share * stages * step_size)
        error = float(half_square(momentum) - value - energy)

        error = error if math.isfinite(error) else math.inf
        acceptance = math.exp(min(0, -error))
        if settling:
            acceptance = float(abs(error) < 1 + DIVERGENCE * position.numel())
        return Transition(proposal if threshold < acceptance else position, acceptance, error, 1 + steps * stages)
