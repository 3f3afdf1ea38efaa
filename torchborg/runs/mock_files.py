"""Writing a mock as the files that a survey would publish."""

import json
import shlex
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import healpy
import numpy as np
from astropy.table import Table
from numpy.typing import NDArray

from torchborg.box import Box
from torchborg.errors import require
from torchborg.runs.inputs import input_files
from torchborg.runs.mock import draw_mock
from torchborg.runs.mock_table import as_a_survey, sky_table
from torchborg.runs.posterior import cosmology_of
from torchborg.runs.store import replacing, write_tree
from torchborg.settings import Settings
from torchborg.survey.build import build_survey
from torchborg.survey.data import Survey
from torchborg.survey.selection import Selection
from torchborg.survey.sky import SkyMap

FILES = ("galaxies.fits", "completeness.fits", "truth.h5", "experiment/mock.yaml")
KEPT = ("patch_nside", "patch_slices", "split_caps", "cosmology", "ap", "gravity", "bias")


def write_mock(settings: Settings) -> str:
    """Draw a mock of the experiment's survey into run_dir; return an account of it."""
    folder = Path(settings.run_dir).expanduser()
    galaxy_file, mask_file, truth_file, experiment_file = paths = [folder / name for name in FILES]
    for path in paths:
        require(not path.exists(), f"{path} exists already. Choose another run_dir.")
    require(len(settings.named_catalogues()) == 1, "`mock` writes one catalogue, and this experiment has several.")
    for name, template in settings.used_templates().items():
        require(template.path, f"`mock` writes no randoms, from which the template {name} would come.")
    input_files(settings)

    settings = replace(settings, mock=replace(settings.mock, enabled=True))
    survey, table, mask, truth = (_of_another_cosmology if settings.mock.is_a_table else _from_the_model)(settings)
    with replacing(galaxy_file) as scratch:
        table.write(scratch, format="fits", overwrite=True)
    with replacing(mask_file) as scratch:
        frame = "G" if mask.frame == "galactic" else "C"
        healpy.write_map(scratch, mask.values, coord=frame, dtype=np.float32, overwrite=True)
    write_tree(truth_file, {"box": asdict(survey.box), "truth": truth})
    with replacing(experiment_file) as scratch:
        scratch.write_text(_experiment(settings, survey, folder.resolve()), "utf-8")
    return (
        f"Wrote {len(table):,} galaxies, their mask and the truth into {folder}. To sample them:\n"
        f"  torchborg sample --config-dir {shlex.quote(str(folder))} experiment=mock"
    )


def _from_the_model(settings: Settings) -> tuple[Survey, Table, SkyMap, dict[str, Any]]:
    # The mock has no weights, so its response is that of the weighted survey. Every voxel that the
    # footprint touches gets galaxies, so that the files suit any grid.
    settings, cosmology = replace(settings, weighted_counts=True), cosmology_of(settings)
    survey, caps = build_survey(settings, cosmology, coverage=0)
    survey, truth = draw_mock(settings, survey)
    random, catalogues = np.random.default_rng([settings.mock.seed, 1]), iter(survey.catalogues)
    positions = [
        place_galaxies(survey.box, np.repeat(shell.voxels, shell.counts.astype(int)), cap.selection, random)
        for cap in caps
        for shell in (next(catalogues) for _ in range(cap.shells))
    ]
    masks = [cap.selection.completeness for cap in caps]
    return (
        survey,
        sky_table(np.vstack(positions), cosmology),
        SkyMap(np.sum([m.values for m in masks], 0), masks[0].frame),
        truth,
    )


def _of_another_cosmology(settings: Settings) -> tuple[Survey, Table, SkyMap, dict[str, Any]]:
    drawn: Any
    drawn, truth = as_a_survey(settings)
    survey = build_survey(drawn, cosmology_of(settings))[0]
    return survey, drawn.galaxies.data, SkyMap(drawn.mask.data, drawn.mask_frame), truth


def _experiment(settings: Settings, survey: Survey, folder: Path) -> str:
    """A config that fits the mock's files with the model and the grid that drew them."""
    values, files = asdict(settings), {key: str(path.resolve()) for key, path in input_files(settings).items()}
    config = {key: values[key] for key in KEPT} | {
        "run_dir": str(folder / "run"),
        "galaxies": str(folder / FILES[0]),
        "mask": str(folder / FILES[1]),
        "z_min": round(abs(survey.catalogues[0].z_range[0]), 8),
        "z_max": round(survey.catalogues[-1].z_range[1], 8),
        "shells": sum(
            c.name.rpartition("_")[0] == survey.catalogues[0].name.rpartition("_")[0] for c in survey.catalogues
        ),
        "box": asdict(survey.box),
        "power_table": files.get("power_table"),
        "templates": {
            name: values["templates"][name] | {"path": files[f"templates.{name}.path"]}
            for name in survey.template_names
        },
    }
    lines = (f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in config.items())
    return "# @package _global_\ndefaults:\n  - override /gravity: custom\n" + "".join(lines)


def place_galaxies(box: Box, voxels: NDArray, selection: Selection, random: np.random.Generator) -> NDArray:
    """One position in Mpc/h in each of the voxels, drawn from the selection there.

    Each is the best of 32 uniform candidates in an exponential race, which picks a candidate in
    proportion to its selection. A voxel where none lands in the survey tries again.
    """
    positions, waiting = np.full((len(voxels), 3), np.nan), np.arange(len(voxels))
    for _ in range(50):
        for rows in np.array_split(waiting, 1 + len(waiting) // 2**14):
            candidates = box.centres(voxels[rows])[:, None] + (random.random((len(rows), 32, 3)) - 0.5) * box.cell
            scores = selection.at(candidates, width=1e-6)[0] / random.exponential(size=(len(rows), 32))
            found = scores.max(1, initial=0) > 0
            positions[rows[found]] = candidates[found, scores[found].argmax(1)]
        waiting = np.flatnonzero(np.isnan(positions[:, 0]))
    return np.delete(positions, waiting, axis=0)
