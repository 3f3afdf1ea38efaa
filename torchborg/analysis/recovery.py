"""How well a run on a mock recovers the truth."""

from typing import Any

from torchborg.errors import InputError
from torchborg.runs.measure import LINEAR_SCALES
from torchborg.runs.run import FIELDS, Run
from torchborg.runs.spectra import Bands


def recovery(run: Run) -> dict[str, dict[str, Any]]:
    """For each field, inside the footprint: how its mean correlates with the truth, and if its errors are right.

    `residual_variance` is the variance of (truth − mean) / std, which is 1 for a calibrated posterior.
    """
    if run.truth is None or not run.has_true_fields:
        raise InputError(f"{run.folder} is not a run on a mock that was drawn on its grid, so it has no true fields.")
    bands, large_scales = Bands(run.box, run.observed), Bands(run.box, run.observed, (0, LINEAR_SCALES))
    results = {}
    for field in FIELDS:
        truth, mean = run.truth[field], run.mean(field)
        results[field] = {
            "correlation": bands.correlation(mean, truth).tolist(),
            "large_scale_correlation": float(large_scales.correlation(mean, truth).mean()),
            "residual_variance": float(((truth - mean) / run.std(field))[run.observed].var()),
        }
    return results
