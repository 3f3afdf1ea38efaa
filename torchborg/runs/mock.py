"""Drawing a survey's counts from the model."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from torchborg.errors import require
from torchborg.runs.geometry import NAMES
from torchborg.runs.measure import Measurer
from torchborg.runs.posterior import Posterior
from torchborg.settings import MockSettings, Settings
from torchborg.survey.data import Survey


def draw_mock(settings: Settings, survey: Survey) -> tuple[Survey, dict[str, Any]]:
    """The survey with new counts, and the truth: its fields, and its value of each traced quantity.

    The counts are gamma-Poisson, with mean λ and variance (1 + dispersion) λ. Each sub-catalogue's
    expected total is that of its response.
    """
    mock = settings.mock
    mock.check()
    random = np.random.default_rng(mock.seed)
    model = Posterior(settings, survey).requires_grad_(False)
    fields = model.fields(torch.from_numpy(random.standard_normal(survey.box.shape)).to(model.dtype))

    catalogues = []
    for catalogue, tracer in zip(survey.catalogues, model.tracers, strict=True):
        set_parameters(tracer.bias, mock.bias or {})
        tracer.foregrounds.amplitudes.fill_(mock.foreground)
        require(
            tracer.foregrounds.log_prior().isfinite(),
            f"mock.foreground={mock.foreground} makes a factor 1 + αF negative.",
        )
        intensity = tracer.intensity(tracer.gather(fields["density"])).double().numpy()
        intensity *= catalogue.response.sum() / intensity.sum()
        if mock.dispersion:
            intensity = random.gamma(intensity / mock.dispersion, mock.dispersion)
        counts = random.poisson(intensity).astype(float)
        require(counts.any(), f"The mock has no galaxies in {catalogue.name}. Raise mock.density.")
        catalogues.append(replace(catalogue, counts=counts))

    truth = Measurer(model)(fields, [tracer.vector() for tracer in model.tracers])
    truth |= {name: field.numpy() for name, field in fields.items()}
    if settings.ap.enabled:
        truth |= dict(zip(NAMES, np.array([settings.cosmology.omega_m, settings.cosmology.w0, 1]), strict=True))
    truth["dispersion"] = np.full(len(catalogues), float(mock.dispersion))
    for name in ("log_likelihood", "mean_density"):  # these describe the counts that were replaced
        truth.pop(name, None)
    account = (
        *survey.account,
        f"The counts below are a mock, drawn from the model with mock.seed={mock.seed}",
    )
    return replace(survey, catalogues=tuple(catalogues), account=account), truth


def set_parameters(bias: torch.nn.Module, values: dict[str, Any]) -> None:
    parameters, defaults = dict(bias.named_parameters()), MockSettings().bias or {}
    for name, value in values.items():
        if name not in parameters and value == defaults.get(name, math.nan):  # the default is the quadratic bias's
            continue
        if f"log_{name}" in parameters:
            require(isinstance(value, int | float) and value > 0, f"mock.bias.{name} must be positive, not {value}.")
            name, value = f"log_{name}", math.log(value)
        require(
            name in parameters and np.shape(value) == parameters[name].shape,
            f"mock.bias.{name} does not match a parameter of {type(bias).__name__}, which has "
            f"{ {key: tuple(p.shape) for key, p in parameters.items()} }. "
            "With mock.bias=null the mock takes the layer's starting values.",
        )
        require(
            np.asarray(value).dtype.kind in "if" and np.isfinite(value).all(),
            f"mock.bias.{name} must be finite numbers, not {value}.",
        )
        parameters[name].copy_(torch.tensor(value, dtype=torch.float64))
