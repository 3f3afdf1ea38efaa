"""A mock of another cosmology than the grid's: a table of RA, Dec and z, made without the Alcock–Paczyński layer."""

from dataclasses import replace
from typing import Any

import healpy
import numpy as np
import torch
from astropy.table import Table

from torchborg.box import Box
from torchborg.cosmology import Cosmology
from torchborg.errors import require
from torchborg.nn import LPT, LinearField
from torchborg.runs.inherit import regrid
from torchborg.runs.mock import set_parameters
from torchborg.runs.posterior import build, cosmology_of, linear_power
from torchborg.settings import BoxSettings, CatalogueSettings, InMemory, Settings
from torchborg.survey.caps import divide_into_caps
from torchborg.survey.layout import choose_box
from torchborg.survey.samples import read_samples

# Galaxies are drawn in finer voxels. Painting and placing them there smooths as much as the model's own painting does.
FINER = 3**0.5
GROUP_SIZE = 0.01  # Mpc/h; rows that coincide would be refused as repeats
CHUNK = 2**20  # galaxies at a time


class BorrowedGrowth(LPT):
    """It takes each distance's epoch from another cosmology than the one whose growth it has."""

    geometry: Cosmology

    def _scale_factor(self, distance: Any) -> Any:
        if not self.lightcone:
            return super()._scale_factor(distance)
        return getattr(self, "geometry", self.cosmology).scale_factor(distance)


def as_a_survey(settings: Settings) -> tuple[Settings, dict[str, float]]:
    """The settings with the mock's galaxies and mask in place of the mock; and its true parameters."""
    mock, fiducial = settings.mock, cosmology_of(settings)
    mock.check()
    require(
        not (settings.catalogues or settings.galaxies or settings.used_templates()),
        "A mock with mock.omega_m or mock.w0 is one catalogue, without galaxies or templates of its own.",
    )
    # The lattice is the mock's own, so that the same galaxies can be fitted with any.
    options = {key: value for key, value in settings.gravity.items() if key not in ("_target_", "supersampling")}
    require(
        settings.gravity["_target_"] == "torchborg.nn.LPT", "A mock with mock.omega_m or mock.w0 needs gravity=lpt."
    )
    truth = {name: getattr(fiducial if getattr(mock, name) is None else mock, name) for name in ("omega_m", "w0")}
    for name, value in truth.items() if settings.ap.enabled else ():
        ends = getattr(settings.ap, name)
        require(min(ends) <= value <= max(ends), f"mock.{name}={value} lies outside the prior, ap.{name}={ends}.")
    true, random = replace(fiducial, **truth), np.random.default_rng(mock.seed)
    (sample,) = read_samples(settings, true)
    selections = [cap.selection for cap in divide_into_caps(sample, mock, true)]

    coarse = choose_box(selections, replace(settings, cell=mock.cell or settings.cell, box=BoxSettings(), padding=60))
    box = Box(tuple(2 * round(FINER * n / 2) for n in coarse.shape), coarse.size, coarse.corner)
    noise = regrid(torch.tensor(random.standard_normal(coarse.shape), dtype=torch.float32), coarse, box, periodic=True)
    kept = settings.ap.geometry_only
    gravity = BorrowedGrowth(box, fiducial if kept else true, **options)
    gravity.geometry = true
    bias = build("bias", settings.bias).requires_grad_(False)
    set_parameters(bias, mock.bias or {})
    galaxies = bias(gravity(LinearField(box, linear_power(settings) if kept else true)(noise))).double().numpy().ravel()

    # Drawn everywhere at the highest density, then thinned by the selection.
    peak = max(own.density.max() * own.completeness.values.max() for own in selections)
    # In groups of log-series size, which makes the counts gamma-Poisson on any grid.
    share = mock.dispersion / (1 + mock.dispersion)
    mean_size = mock.dispersion / np.log1p(mock.dispersion) if share else 1
    counts, found = random.poisson(galaxies * peak * box.voxel_volume / (galaxies.mean() * mean_size)), []
    for voxels in np.array_split(np.repeat(np.arange(box.n_voxels), counts), 1 + counts.sum() // CHUNK):
        points = box.centres(voxels) + (random.random((len(voxels), 3)) - 0.5) * box.cell
        points = points[peak * random.random(len(points)) < sum(own.at(points, 1e-6)[0] for own in selections)]
        points = points.repeat(random.logseries(share, len(points)), axis=0)
        found.append(points + random.normal(0, GROUP_SIZE, points.shape))
    table, mask = InMemory("<mock galaxies>"), InMemory("<mock mask>")
    table.data = sky_table(np.vstack(found), true)
    mask.data = sum(own.completeness.values for own in selections)
    kinds = {name: getattr(settings, name) for name in ("z_min", "z_max", "shells", "split_caps")}
    catalogue = CatalogueSettings(galaxies=table, mask=mask, mask_frame=sample.mask.map.frame, **kinds)
    return replace(settings, **vars(catalogue), mock=replace(mock, enabled=False)), truth


def sky_table(positions: np.ndarray, cosmology: Cosmology) -> Table:
    ra, dec = healpy.vec2ang(positions, lonlat=True)
    redshifts = 1 / cosmology.scale_factor(np.linalg.norm(positions, axis=1)) - 1
    return Table({"RA": ra, "DEC": dec, "Z": redshifts}, units={"RA": "deg", "DEC": "deg"})
