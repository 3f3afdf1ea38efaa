"""One Markov chain: what an iteration does, and how warm-up proceeds."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchborg.runs.mass import FourierMass
from torchborg.runs.measure import Measurer
from torchborg.runs.posterior import Posterior
from torchborg.sampling.blocks import update_block
from torchborg.sampling.hmc import HMC
from torchborg.sampling.target import SamplerError, Transition, value_and_gradient
from torchborg.sampling.tuning import count_rejections, curvature, tuned_step, whitening

START_AMPLITUDE = 0.1  # of the first field: one of full amplitude keeps false structure for long
HELD_ITERATIONS = 6  # about 200 gradients, in which the bias stays at its starting values
SETTLING_SHARE = 0.4  # of warm-up, before the Metropolis test begins
PARAMETER_FREQUENCY = 5.0  # of the parameters in a trajectory, with the field held still
SOFTENING = 15.0  # Mpc/h per unit step: about three times as far as a particle moves between gradients
BLOCK_STEP, BLOCK_ACCEPTANCE = 0.2, 0.8


@dataclass(frozen=True)
class ChainState:
    """All that the next iteration depends on. `vectors`, `metrics` and `block_steps` have a row for each tracer."""

    iteration: int
    white_noise: Tensor
    vectors: Tensor
    metrics: Tensor
    step_size: float
    block_steps: Tensor
    rejections: int = 0


class Chain:
    """Alternates a trajectory of the field with a Pyro update of each tracer's parameters.

    The parameters ride along in the trajectory too. They are tight given the field and the field is
    tight given them, so that alternating updates alone would crawl.
    """

    def __init__(self, posterior: Posterior, kernel: HMC, warmup: int, seed: int, number: int) -> None:
        self.posterior, self.kernel, self.warmup, self.seeds = posterior, kernel, warmup, (seed, number)
        self.measure, self.mass = Measurer(posterior), FourierMass(posterior)
        self.device = posterior.tracers[0].response.device
        self.settled = round(SETTLING_SHARE * warmup)
        free = posterior.tracers[0].free_parameters()
        is_bias = [name.startswith("bias.") for name, p in free.items() for _ in range(p.numel())]
        self.is_bias = torch.tensor(is_bias, dtype=torch.bool)

    def start(self) -> ChainState:
        """A faint random field, with the layers' starting parameters."""
        model, vectors = self.posterior, self.posterior.starting_vectors
        white_noise = torch.empty(model.survey.box.shape, dtype=model.dtype, device=self.device)
        white_noise.normal_(std=START_AMPLITUDE, generator=self._generator(0))
        if not all(x.isfinite().all() for x in value_and_gradient(lambda w: model(w, list(vectors)), white_noise)):
            raise SamplerError(
                "The log-posterior or its gradient is not finite at the start. A bias layer must stay positive."
            )
        metrics = torch.eye(vectors.shape[1]).to(vectors).repeat(len(vectors), 1, 1)
        block_steps = vectors.new_full((len(vectors),), BLOCK_STEP)
        return ChainState(0, white_noise, vectors, metrics, self.kernel.step_size, block_steps)

    def advance(self, state: ChainState) -> tuple[ChainState, dict[str, Tensor], dict[str, NDArray]]:
        """The next state, its fields, and its row of the traces."""
        generator = self._generator(state.iteration + 1)
        state, trajectory = self._move_field(state, generator)
        fields = self.posterior.fields(state.white_noise)
        acceptances = np.full(len(state.vectors), np.nan)
        if state.vectors.numel():
            state = self._move_parameters(state, fields["density"], generator, acceptances)
        row = {
            "parameters": state.vectors.numpy(),
            "step_size": np.array(state.step_size),
            "acceptance": np.array(trajectory.acceptance),
            "energy_error": np.array(trajectory.energy_error),
            "gradients": np.array(trajectory.gradients),
            "block_acceptance": acceptances,
        }
        return replace(state, iteration=state.iteration + 1), fields, self.measure(fields, state.vectors) | row

    def _move_field(self, state: ChainState, generator: torch.Generator) -> tuple[ChainState, Transition]:
        field, iteration, origins = state.white_noise, state.iteration, state.vectors.to(self.device)
        scales = torch.stack([self._scale(metric, iteration) for metric in state.metrics]).to(self.device)
        scales *= PARAMETER_FREQUENCY if iteration else 0  # the first iteration has no metric yet

        def unpack(position: Tensor) -> tuple[Tensor, Tensor]:
            noise, offsets = position.split([field.numel(), origins.numel()])
            return noise.view(field.shape), origins + (scales @ offsets.double().view(*origins.shape, 1))[..., 0]

        step_size, settling = state.step_size, iteration < self.settled
        trajectory = self.kernel.step(
            lambda position: self.posterior(*unpack(position), softening=SOFTENING * state.step_size),
            torch.cat([field.flatten(), field.new_zeros(origins.numel())]),
            step_size,
            generator,
            settling,
            self.mass,
        )
        if settling:
            step_size = step_size if trajectory.acceptance else step_size / 2
        elif iteration < self.warmup:
            progress = (iteration - self.settled) / (self.warmup - self.settled)
            step_size = tuned_step(step_size, trajectory.acceptance, self.kernel.target_acceptance, progress)
        white_noise, vectors = unpack(trajectory.position)
        rejections = count_rejections(state.rejections, moved=not torch.equal(white_noise, field))
        state = replace(
            state, white_noise=white_noise, vectors=vectors.cpu(), step_size=step_size, rejections=rejections
        )
        return state, trajectory

    def _move_parameters(
        self, state: ChainState, density: Tensor, generator: torch.Generator, acceptances: NDArray
    ) -> ChainState:
        vectors, metrics, steps = state.vectors.clone(), state.metrics.clone(), state.block_steps.clone()
        iteration, tuning = state.iteration, state.iteration < self.warmup
        for index, tracer in enumerate(self.posterior.tracers):
            conditional, origin = partial(tracer.log_density, tracer.gather(density)), state.vectors[index]
            if tuning:  # a running mean that forgets the start of the chain
                metrics[index].lerp_(curvature(conditional, origin), 3 / (iteration + 3))
            scale, step = self._scale(metrics[index], iteration), float(steps[index])
            update = update_block(conditional, origin, scale, step, generator)
            vectors[index], acceptances[index] = update.position, update.acceptance
            if tuning:
                steps[index] = tuned_step(step, update.acceptance, BLOCK_ACCEPTANCE, iteration / self.warmup)
        return replace(state, vectors=vectors, metrics=metrics, block_steps=steps)

    def _scale(self, metric: Tensor, iteration: int) -> Tensor:
        """The whitening of a tracer's parameters, with no move in the bias while it is held."""
        free = ~self.is_bias | (iteration >= HELD_ITERATIONS)
        return whitening(metric.where(free & free[:, None], torch.eye(len(free)))) * free[:, None]

    def _generator(self, iteration: int) -> torch.Generator:
        """Each iteration has its own stream, so a checkpoint needs no random state."""
        seed = np.random.SeedSequence([*self.seeds, iteration]).generate_state(1, np.uint64)[0]
        return torch.Generator(self.device).manual_seed(int(seed))
