"""Sample the initial conditions of the Universe from a galaxy redshift survey.

Names are imported on first use, so that the command line starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchborg import analysis as analysis
    from torchborg.analysis.summary import summarise as summarise
    from torchborg.box import Box as Box
    from torchborg.config import configure as configure
    from torchborg.cosmology import Cosmology as Cosmology
    from torchborg.errors import InputError as InputError
    from torchborg.export.command import export_run as export_run
    from torchborg.nn import *  # noqa: F403
    from torchborg.power_table import read_power_table as read_power_table
    from torchborg.report import figures as figures
    from torchborg.report.page import write_report as write_report
    from torchborg.runs.driver import sample as sample
    from torchborg.runs.posterior import Posterior as Posterior
    from torchborg.runs.prepare import load_survey as load_survey
    from torchborg.runs.run import open_run as open_run

_MODULES = {
    "analysis.summary": "summarise",
    "box": "Box",
    "config": "configure",
    "cosmology": "Cosmology",
    "errors": "InputError",
    "export.command": "export_run",
    "nn": "CIC LPT PM AlcockPaczynski BrokenPowerLawBias Foregrounds LinearField Overdispersed Poisson PowerLawBias "
    "QuadraticBias RobustPoisson",
    "power_table": "read_power_table",
    "report.page": "write_report",
    "runs.driver": "sample",
    "runs.posterior": "Posterior",
    "runs.prepare": "load_survey",
    "runs.run": "open_run",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
_NAMESPACES = {"analysis": "analysis", "figures": "report.figures"}
__all__ = [*_HOMES, *_NAMESPACES]


def __getattr__(name: str) -> Any:
    if name in _NAMESPACES:
        return import_module(f"torchborg.{_NAMESPACES[name]}")
    if name not in _HOMES:
        raise AttributeError(f"module 'torchborg' has no attribute {name!r}")
    return getattr(import_module(f"torchborg.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
