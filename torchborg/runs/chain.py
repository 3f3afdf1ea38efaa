"""One Markov chain: what an iteration does."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchborg.runs.coordinates import Coordinates, inverse_root_mass
from torchborg.runs.graphs import replayed
from torchborg.runs.measure import Measurer
from torchborg.runs.posterior import Posterior
from torchborg.runs.warmup import HELD_ITERATIONS, Warmup
from torchborg.sampling.blocks import update_block
from torchborg.sampling.kernel import SAMPLING, Kernel, Point, SamplerError, Stage, Transition
from torchborg.sampling.tuning import as_metric, count_rejections, curvature, tuned_step, whitening

START_AMPLITUDE = 0.1  # of the first field: one of full amplitude keeps false structure for long
# Of the parameters in a trajectory, with the field held still. An exact kernel's steps are shorter.
PARAMETER_FREQUENCY, EXACT_PARAMETER_FREQUENCY = 2.0, 5.0
SOFTENING = 15.0  # Mpc/h per unit step: about three times as far as a particle moves between gradients
GEOMETRY_FREQUENCY = 4.0  # with the field held still; the field must follow, so it moves far more slowly than that
BLOCK_STEP, BLOCK_ACCEPTANCE = 0.2, 0.8


@dataclass(frozen=True)
class ChainState:
    """All that the next iteration depends on. `vectors`, `metrics` and `block_steps` have a row for each tracer.

    Attributes:
        warmup: The iterations that warm-up took; 0 while it lasts.
        momentum: In the `Coordinates`, for a kernel that keeps it.
        geometry: The coordinates of the posterior's `geometry`, if it has one; `geometry_metric` is their curvature.
    """

    iteration: int
    white_noise: Tensor
    vectors: Tensor
    metrics: Tensor
    step_size: float
    block_steps: Tensor
    rejections: int = 0
    warmup: int = 0
    momentum: Tensor | None = None
    caution: float = 1.0
    geometry: Tensor | None = None
    geometry_metric: Tensor | None = None

    @property
    def samples(self) -> int:
        return self.iteration - self.warmup if self.warmup else 0


class Chain:
    """Alternates a trajectory of the field with a Pyro update of each tracer's parameters.

    The parameters ride along in the trajectory too. They are tight given the field and the field is
    tight given them, so that alternating updates alone would crawl.

    The ranks that share a chain each hold its whole state and draw the same random numbers.
    """

    def __init__(self, posterior: Posterior, kernel: Kernel, most_warmup: int, seed: int, number: int) -> None:
        self.posterior, self.kernel, self.seed, self.number = posterior, kernel, seed, number
        self.team, self.scale = posterior.team, inverse_root_mass(posterior)
        self.device, self.warmup = posterior.device, Warmup(most_warmup, kernel.exact)
        self.tracers = [replayed(tracer) for tracer in posterior.tracers]
        free = posterior.tracers[0].free_parameters()
        is_bias = [name.startswith("bias.") for name, p in free.items() for _ in range(p.numel())]
        self.is_bias = torch.tensor(is_bias, dtype=torch.bool)

    @cached_property
    def measure(self) -> Measurer:
        return Measurer(self.posterior)

    def start(
        self, field: Tensor | None = None, vectors: Tensor | None = None, geometry: Tensor | None = None
    ) -> ChainState:
        """Faint noise, on top of a field if one is given. By default the layers have their starting parameters."""
        model = self.posterior
        vectors = model.starting_vectors if vectors is None else vectors
        white_noise = torch.empty(model.survey.box.shape, dtype=model.dtype, device=self.device)
        white_noise.normal_(std=START_AMPLITUDE, generator=self._generator(0))
        if field is not None:
            white_noise += field.to(white_noise)
        metrics = torch.eye(vectors.shape[1]).to(vectors).repeat(len(vectors), 1, 1)
        state = ChainState(
            0, white_noise, vectors, metrics, self.kernel.step_size, vectors.new_full((len(vectors),), BLOCK_STEP)
        )
        if model.geometry:
            geometry = model.geometry.start(self.number) if geometry is None else geometry
            state = replace(state, geometry=geometry, geometry_metric=torch.eye(len(geometry)).to(geometry))
        target = self._target(state, metrics, state.geometry_metric)
        if not all(x.isfinite().all() for x in target(target.pack(white_noise))):
            raise SamplerError(
                "The log-posterior or its gradient is not finite at the start. A bias layer must stay positive."
            )
        return state

    def fields(self, state: ChainState) -> dict[str, Tensor]:
        return self.posterior.fields(state.white_noise, self.posterior.cosmology(state.geometry))

    def advance(self, state: ChainState) -> tuple[ChainState, dict[str, Tensor], dict[str, NDArray]]:
        """The next state, its fields, and on the first rank its row of the traces."""
        generator = self._generator(state.iteration + 1)
        stage = SAMPLING if state.warmup else self.warmup.stage(state.iteration)
        state, trajectory = self._move_field(state, stage, generator)
        if stage.gain and (weight := self.warmup.metric_weight(state.iteration)) and state.geometry_metric is not None:
            state = replace(state, geometry_metric=state.geometry_metric.lerp(self._geometry_curvature(state), weight))
        fields = self.fields(state)
        acceptances = np.full(len(state.vectors), np.nan)
        if state.vectors.numel():
            state = self._move_parameters(state, fields["density"], stage, generator, acceptances)
        self._check_ranks_agree(state)
        row = {
            "parameters": state.vectors.numpy(),
            "step_size": np.array(state.step_size * state.caution),
            "acceptance": np.array(trajectory.acceptance),
            "energy_error": np.array(trajectory.energy_error),
            "gradients": np.array(trajectory.gradients),
            "discarded": np.array(trajectory.discarded),
            "block_acceptance": acceptances,
        }
        if geometry := self.posterior.geometry:
            row |= dict(zip(geometry.names, np.array(self.posterior.cosmology(state.geometry)), strict=True))
        measured = self.measure(fields, state.vectors) if self.team.leads else {}
        return replace(state, iteration=state.iteration + 1), fields, measured | row

    def _check_ranks_agree(self, state: ChainState) -> None:
        if self.team.size > 1:
            mark = float(state.white_noise[0].double().square().mean().sqrt() + state.white_noise[0, 0, 0])
            highest, negated_lowest = self.team.largest(mark, -mark)
            if highest + negated_lowest > 1e-3:
                raise SamplerError("The ranks of one chain have drawn different fields. Give them devices of one kind.")

    def _move_field(self, state: ChainState, stage: Stage, generator: torch.Generator) -> tuple[ChainState, Transition]:
        scales = torch.stack([self._scale(metric, state.iteration) for metric in state.metrics])
        frequency = EXACT_PARAMETER_FREQUENCY if self.kernel.exact else PARAMETER_FREQUENCY
        scales *= frequency if state.iteration else 0  # at first there is no metric
        softening = SOFTENING * state.step_size if self.kernel.exact else 0.0
        geometry = None
        if state.geometry_metric is not None:
            geometry = whitening(state.geometry_metric) * GEOMETRY_FREQUENCY * (state.iteration >= HELD_ITERATIONS)
        target = self._target(state, scales, geometry, softening)
        start = Point(target.pack(state.white_noise), state.step_size, state.momentum, state.caution)
        trajectory = self.kernel.step(target, start, generator, stage)
        position, step_size, momentum, caution = trajectory.point
        rejections = count_rejections(state.rejections, moved=position is not start.position)
        if not rejections:
            white_noise, vectors, geometry = target.unpack(position)
            geometry = geometry if geometry is None else geometry.cpu()
            state = replace(state, white_noise=white_noise, vectors=vectors.cpu(), geometry=geometry)
        return replace(
            state, momentum=momentum, step_size=step_size, caution=caution, rejections=rejections
        ), trajectory

    def _target(
        self, state: ChainState, scales: Tensor, geometry: Tensor | None, softening: float = 0.0
    ) -> Coordinates:
        """Coordinates around the state, given the whitenings of the tracers and of the geometry."""
        own = (
            None
            if geometry is None or state.geometry is None
            else (state.geometry.to(self.device), geometry.to(self.device))
        )
        vectors = state.vectors.to(self.device)
        return Coordinates(self.posterior, self.tracers, self.scale, vectors, scales.to(self.device), softening, own)

    def _geometry_curvature(self, state: ChainState) -> Tensor:
        """From differences of the gradient over a standard deviation, because gravity has no second derivatives."""
        assert state.geometry_metric is not None
        scale, count = whitening(state.geometry_metric), len(state.geometry_metric)
        scale *= min(1, 0.1 / float(scale.abs().max()))  # in the first iterations it is the prior's
        target, slopes = self._target(state, 0 * state.metrics, scale), []
        position = target.pack(state.white_noise)
        for offset in torch.eye(count + 1)[:, 1:]:
            position[-count:] = offset
            slopes.append(target(position)[1][-count:].double().cpu())
        inverse = scale.inverse()
        return as_metric((inverse.T @ (slopes[0] - torch.stack(slopes[1:])) @ inverse).nan_to_num(0, 0, 0))

    def _move_parameters(
        self, state: ChainState, density: Tensor, stage: Stage, generator: torch.Generator, acceptances: NDArray
    ) -> ChainState:
        vectors, metrics, steps = state.vectors.clone(), state.metrics.clone(), state.block_steps.clone()
        for index, tracer in enumerate(self.posterior.tracers):
            seed = int(torch.randint(2**62, (), generator=generator, device=generator.device))
            if index not in self.posterior.own_tracers:
                vectors[index] = metrics[index] = steps[index] = acceptances[index] = 0
                continue
            part, origin, step = tracer.gather(density), state.vectors[index], float(steps[index])
            if stage.gain and (weight := self.warmup.metric_weight(state.iteration)):
                # The dispersion and the amplitudes are mirrored at their bounds. Until they have had time to
                # settle, a steep slope says nothing about a cusp.
                cusped = ~self.is_bias & (state.iteration >= HELD_ITERATIONS)
                metrics[index].lerp_(curvature(partial(tracer.log_density, part), origin, cusped), weight)
            scale = self._scale(metrics[index], state.iteration)
            vectors[index], acceptance = update_block(partial(self.tracers[index], part), origin, scale, step, seed)
            acceptances[index], steps[index] = acceptance, tuned_step(step, acceptance, BLOCK_ACCEPTANCE, stage.gain)
        for rows in (vectors, metrics, steps, torch.from_numpy(acceptances)):
            self.team.add_up(rows)
        return replace(state, vectors=vectors, metrics=metrics, block_steps=steps)

    def _scale(self, metric: Tensor, iteration: int) -> Tensor:
        """The whitening of a tracer's parameters, with no move in the bias while it is held."""
        free = ~self.is_bias | (iteration >= HELD_ITERATIONS)
        return whitening(metric.where(free & free[:, None], torch.eye(len(free)))) * free[:, None]

    def _generator(self, iteration: int) -> torch.Generator:
        """Each iteration has its own stream, so a checkpoint needs no random state."""
        seed = np.random.SeedSequence([self.seed, self.number, iteration]).generate_state(1, np.uint64)[0]
        return torch.Generator(self.device).manual_seed(int(seed))
