"""From settings to a survey and a model, with every check that can be made before sampling."""

import torch

from torchborg.runs.cost import require_memory
from torchborg.runs.inputs import input_checksums
from torchborg.runs.mock import draw_mock
from torchborg.runs.mock_table import as_a_survey
from torchborg.runs.posterior import Posterior, build
from torchborg.runs.store import Tree
from torchborg.runs.survey_cache import gridded_survey
from torchborg.runs.team import ALONE, Team
from torchborg.sampling.kernel import Kernel
from torchborg.settings import Settings
from torchborg.survey.data import Survey

CPU = torch.device("cpu")


def load_survey(settings: Settings) -> Survey:
    """The gridded survey that `sample` would fit."""
    return survey_and_truth(settings)[0]


def survey_and_truth(settings: Settings, checksums: dict[str, str] | None = None) -> tuple[Survey, Tree | None]:
    checksums = input_checksums(settings) if checksums is None else checksums
    if settings.mock.is_a_table:
        settings, truth = as_a_survey(settings)
        return as_fitted(settings, gridded_survey(settings, {}))[0], truth | {"velocity_bias": 1.0}
    return as_fitted(settings, gridded_survey(settings, checksums))


def as_fitted(settings: Settings, survey: Survey) -> tuple[Survey, Tree | None]:
    """The gridded survey with a mock's counts if it is one, less the galaxies that are held out; and the truth."""
    truth = None
    if settings.mock.enabled:
        require_memory(settings, survey, CPU)
        survey, truth = draw_mock(settings, survey)
        truth["dispersion"] *= 1 - (settings.holdout or 0)  # thinning splits the groups
    return survey.holding_out(settings.holdout) if settings.holdout else survey, truth


def prepare_model(
    settings: Settings, survey: Survey, device: torch.device = CPU, team: Team = ALONE
) -> tuple[Posterior, Kernel]:
    require_memory(settings, survey, device)
    return Posterior(settings, survey, team).to(device), build("sampler", settings.sampler)
