"""Gridded surveys, kept by the content of their inputs."""

import hashlib
import json
import tempfile
from contextlib import suppress
from dataclasses import asdict, fields
from pathlib import Path

import torchborg
from torchborg.errors import InputError
from torchborg.runs.inputs import flatten
from torchborg.runs.posterior import cosmology_of
from torchborg.runs.store import read_tree, write_tree
from torchborg.settings import Settings, SurveySettings
from torchborg.survey.build import build_survey
from torchborg.survey.data import Survey

KEPT = 20  # surveys; the paper's takes 200 MB
CODE = ("survey/*.py", "box.py", "cosmology.py", "expansion.py", "settings.py")


def gridded_survey(settings: Settings, checksums: dict[str, str], built: Survey | None = None) -> Survey:
    """From the cache, or else `built` or gridded now, and kept. A cache that cannot be used only costs time."""
    if not settings.cache_dir or not checksums:
        return built or build_survey(settings, cosmology_of(settings))[0]
    folder = Path(settings.cache_dir).expanduser()
    path = folder / f"survey_{_key(settings, checksums)}.h5"
    with suppress(InputError, KeyError):
        survey = Survey.from_tree(read_tree(path))
        with suppress(OSError):
            path.touch()
        return survey
    survey = built or build_survey(settings, cosmology_of(settings))[0]
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # the data may be proprietary
        with tempfile.TemporaryDirectory(dir=folder) as own:  # the jobs of a sweep may write the same entry
            write_tree(Path(own) / path.name, survey.tree())
            (Path(own) / path.name).replace(path)
        for stale in sorted(folder.glob(f"survey_{'[0-9a-f]' * 64}.h5"), key=lambda p: p.stat().st_mtime)[:-KEPT]:
            stale.unlink()
    return survey


def _key(settings: Settings, checksums: dict[str, str]) -> str:
    """A hash of the survey's settings with files replaced by their content, the cosmology, and the code that grids."""
    values = asdict(settings)
    options = dict(flatten({name: values[name] for name in ("cosmology", *(f.name for f in fields(SurveySettings)))}))
    digest = hashlib.sha256(json.dumps({key: checksums.get(key, value) for key, value in options.items()}).encode())
    for path in sorted(path for pattern in CODE for path in Path(torchborg.__file__).parent.glob(pattern)):
        digest.update(path.read_bytes())
    return digest.hexdigest()
