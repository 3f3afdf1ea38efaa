"""The memory and time that a run will need, from formulas fitted to the runs in docs/speed.md."""

import numpy as np
import torch

from torchborg.errors import require
from torchborg.settings import Settings
from torchborg.survey.data import Survey
from torchborg.survey.layout import host_memory

BASE_BYTES = 0.7e9  # Python and its libraries
WORDS_PER_VOXEL, WORDS_PER_OBSERVED = 22, 60
# For a gradient in float32, on the two reference cores.
SECONDS_PER_OBSERVED, SECONDS_PER_CATALOGUE = 2.5e-7, 6e-3
# Words and seconds for a particle. PM adds words for each cell of its mesh, and seconds for both at each step.
FIRST_ORDER, SECOND_ORDER, PARTICLE_MESH = (3, 9e-9), (25, 3.5e-8), (33, 3.5e-8)
WORDS_PER_CELL, SECONDS_PER_STEP = 17, 5e-8
USUAL_DENSITY = 5e-4  # galaxies per (Mpc/h)³; the step is smaller where a survey is denser
USABLE = 0.8  # share of the memory that concurrent chains may take
WARMUP_SAMPLES = 60  # the usual warm-up costs as much as these


def memory_needed(settings: Settings, survey: Survey) -> float:
    """In bytes, for the first rank of a chain."""
    words = WORDS_PER_VOXEL * survey.box.n_voxels + _gravity(settings, survey)[0] / settings.ranks_per_chain
    return BASE_BYTES + np.dtype(settings.dtype).itemsize * (words + WORDS_PER_OBSERVED * _observed(survey))


def seconds_needed(settings: Settings, survey: Survey) -> float:
    """On two CPU cores. The step that tuning finds is smaller in a larger survey, and in a tiny one."""
    observed = _observed(survey)
    gradient = _gravity(settings, survey)[1] + SECONDS_PER_OBSERVED * observed
    gradient = gradient * np.dtype(settings.dtype).itemsize / 4 + SECONDS_PER_CATALOGUE * len(survey.catalogues)
    gradients = 16.0 * max(1, (observed / 1e5) ** (1 / 15), (2e4 / observed) ** 0.4)
    gradients *= max(1, survey.on_grid("response").max() / survey.box.voxel_volume / USUAL_DENSITY) ** 0.25
    gradients *= 3 if "HMC" in settings.sampler["_target_"] else 1
    return settings.chains * (settings.samples + WARMUP_SAMPLES) * gradients * gradient


def describe_cost(settings: Settings, survey: Survey) -> str:
    memory, minutes = memory_needed(settings, survey), seconds_needed(settings, survey) / 60
    time = f"{max(1, minutes):.0f} min" if minutes < 120 else f"{minutes / 60:.0f} h"
    stored = settings.chains * (settings.samples // settings.save_every * 2 + 16)
    disk = stored * survey.box.n_voxels * np.dtype(settings.dtype).itemsize
    return (
        f"A run of {settings.chains * settings.samples:,} samples needs about "
        f"{memory / 1e9:.1f} GB of memory a process, "
        f"{max(0.1, disk / 1e9):.1f} GB of disk, and about {time} on two CPU cores."
    )


def chains_that_fit(settings: Settings, survey: Survey, devices: list[torch.device]) -> int:
    """At once, in the devices' memory; one at least."""
    ranks = sum(int(USABLE * _memory_of(device) / memory_needed(settings, survey)) for device in devices)
    return max(1, ranks // settings.ranks_per_chain)


def require_memory(settings: Settings, survey: Survey, device: torch.device) -> None:
    needed, present = memory_needed(settings, survey), _memory_of(device)
    require(
        needed < present,
        f"A grid of {survey.box.shape} needs about {needed / 1e9:.0f} GB, and the {device.type} has "
        f"{present / 1e9:.0f} GB. Use a larger cell, a narrower range of redshifts or a smaller gravity.supersampling.",
    )


def _memory_of(device: torch.device) -> float:
    return torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else host_memory()


def _gravity(settings: Settings, survey: Survey) -> tuple[float, float]:
    """Words, and seconds a gradient. A layer of the user's own is taken to cost as much as first order."""
    options, is_pm = settings.gravity, settings.gravity["_target_"] == "torchborg.nn.PM"
    supersampling = options["supersampling"] if isinstance(options.get("supersampling"), int) else 2
    particles = survey.box.n_voxels * supersampling**3
    words, seconds = PARTICLE_MESH if is_pm else SECOND_ORDER if options.get("order") == 2 else FIRST_ORDER
    cells = survey.box.n_voxels * (options.get("mesh") or supersampling) ** 3 if is_pm else 0
    stepping = SECONDS_PER_STEP * options.get("steps", 10) * (particles + cells) if is_pm else 0
    return words * particles + WORDS_PER_CELL * cells, seconds * particles + stepping


def _observed(survey: Survey) -> int:
    return sum(len(catalogue.voxels) for catalogue in survey.catalogues)
