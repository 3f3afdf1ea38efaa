"""Numbers from a run: each that is behind a figure of the report."""

from torchborg.analysis.counts import predicted_counts
from torchborg.analysis.cross_correlation import cross_correlate, lensing_comparison
from torchborg.analysis.lensing import convergence, convergence_samples, project_convergence
from torchborg.analysis.masses import mass_profiles
from torchborg.analysis.nearby import local_flow, supergalactic_plane
from torchborg.analysis.parameters import (
    bias_by_redshift,
    bias_matrix,
    foreground_correlations,
    foregrounds_by_redshift,
    published_bias,
)
from torchborg.analysis.power import initial_power
from torchborg.analysis.projection import projected_density
from torchborg.analysis.recovery import recovery
from torchborg.analysis.sky import completeness_maps, template_maps
from torchborg.analysis.summary import summarise
from torchborg.analysis.systematics import systematic_maps
from torchborg.kernels.simplex import simplex_in_cell

__all__ = [
    "bias_by_redshift",
    "bias_matrix",
    "completeness_maps",
    "convergence",
    "convergence_samples",
    "cross_correlate",
    "foreground_correlations",
    "foregrounds_by_redshift",
    "initial_power",
    "lensing_comparison",
    "local_flow",
    "mass_profiles",
    "predicted_counts",
    "project_convergence",
    "projected_density",
    "published_bias",
    "recovery",
    "simplex_in_cell",
    "summarise",
    "supergalactic_plane",
    "systematic_maps",
    "template_maps",
]
