"""The report's figures. Each function takes a run and returns a matplotlib figure."""

from torchborg.report.chain_figures import counts, power, recovery, traces
from torchborg.report.cosmology_figure import cosmology
from torchborg.report.nearby_figures import bulk_flow, masses, supergalactic
from torchborg.report.parameter_figures import bias_by_redshift, bias_matrix, foreground_correlations, foregrounds
from torchborg.report.sky_figures import (
    completeness,
    convergence,
    lensing,
    projection,
    set_aside,
    systematics,
    templates,
)
from torchborg.report.slice_figures import density, velocity

__all__ = [
    "bias_by_redshift",
    "bias_matrix",
    "bulk_flow",
    "completeness",
    "convergence",
    "cosmology",
    "counts",
    "density",
    "foreground_correlations",
    "foregrounds",
    "lensing",
    "masses",
    "power",
    "projection",
    "recovery",
    "set_aside",
    "supergalactic",
    "systematics",
    "templates",
    "traces",
    "velocity",
]
