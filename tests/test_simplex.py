import numpy as np
import pytest
import torch
from helpers import linear_field
from hypothesis import given
from hypothesis import strategies as st

import torchborg as tb
from torchborg.analysis import simplex_in_cell
from torchborg.kernels.simplex import sheet_of_slabs


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("amplitude", [0.6, 2.5], ids=["before_crossing", "after_crossing"])
def test_a_plane_wave(axis, amplitude):
    """δ = A cos kq moves matter to x = q − (A / k) sin kq, with v = −H f (A / k) sin kq and density 1 / |dx/dq|."""
    box, cosmology = tb.Box(np.roll((64, 4, 4), axis), np.roll((640, 40, 40), axis), (103, -50, 7)), tb.Cosmology()
    k, x = 2 * np.pi / 640, box.axes()[axis] - box.corner[axis]
    wave = torch.tensor(np.broadcast_to(amplitude * np.cos(k * (x - 3)), box.shape))
    sheet = simplex_in_cell(box, *tb.LPT(box, cosmology, a=1.0, supersampling=4).particles(wave))

    q = np.linspace(-640, 1280, 400_001)
    shift = -amplitude / k * np.sin(k * (q - 3))
    roots = np.diff(np.sign(q + shift - x.reshape(-1, 1)), prepend=-1) != 0
    masses = roots / abs(1 - amplitude * np.cos(k * (q - 3)))
    velocity = 100 * cosmology.growth_rate(1.0) * (masses @ shift) / masses.sum(1)
    density, flow, streams = (np.moveaxis(field.numpy(), axis, 0) for field in sheet)
    np.testing.assert_array_equal(streams, np.broadcast_to(roots.sum(1)[:, None, None], streams.shape))
    assert streams.max() == (3 if amplitude > 1 else 1)
    smooth = masses.max(1) < 3  # away from the caustics
    np.testing.assert_allclose(1 + density[smooth, 1, 2], masses.sum(1)[smooth], rtol=0.05)
    np.testing.assert_allclose(flow[smooth, 1, 2, axis], velocity[smooth], atol=0.02 * abs(velocity).max())
    assert abs(np.delete(flow, axis, -1)).max() < 1e-6


@given(st.integers(0, 2**32 - 1), st.sampled_from([0.0, 0.3, 1.0, 4.0]))
def test_the_sheet_covers_every_point_an_odd_number_of_times(seed, amplitude):
    torch.manual_seed(seed)
    box = tb.Box((8, 10, 12), (320, 360, 400), (-70, 20, 0))
    positions, velocities = tb.LPT(box, tb.Cosmology(), supersampling=1).particles(amplitude * linear_field(box))
    sheet = simplex_in_cell(box, positions, 0 * velocities + torch.tensor([1.0, -2, 3]))
    assert (sheet.streams % 2 == 1).all()
    torch.testing.assert_close(sheet.velocity, torch.tensor([1.0, -2, 3]).double().expand(*box.shape, 3))


def test_mass_and_momentum_are_conserved():
    """The sheet is sampled at points, so its integral needs them all over a voxel, and not just at the centre."""
    box = tb.Box((24,) * 3, (480,) * 3)
    positions, velocities = tb.LPT(box, tb.Cosmology(), a=0.5, supersampling=1).particles(linear_field(box))
    offsets = 20 * torch.quasirandom.SobolEngine(3, scramble=True, seed=0).draw(64)
    sheets = [simplex_in_cell(box, positions + offset, velocities) for offset in offsets]
    assert float(torch.stack([sheet.density for sheet in sheets]).mean()) == pytest.approx(0, abs=1e-3)
    momentum = torch.stack([(1 + sheet.density[..., None]) * sheet.velocity for sheet in sheets]).mean((0, 1, 2, 3))
    assert (momentum - velocities.mean(0)).abs().max() < 3e-3 * velocities.std()


def test_a_faint_field_has_the_velocities_of_linear_theory_whole_or_in_slabs(monkeypatch):
    monkeypatch.setattr("torchborg.nn.gravity.SLAB_PARTICLES", 3000)
    box, cosmology = tb.Box((15, 13, 17), (300, 280, 320), (900, 0, -100)), tb.Cosmology()
    delta, gravity = 1e-5 * linear_field(box), tb.LPT(box, cosmology)
    a = cosmology.scale_factor(np.sqrt(sum(x**2 for x in box.axes())))
    factor = a * cosmology.hubble(a) * cosmology.growth_rate(a) * cosmology.growth(a)
    modes = np.fft.rfftn(delta.numpy()) / np.maximum(box.wavenumbers() ** 2, 1e-30)
    expected = np.stack([factor * np.fft.irfftn(1j * k * modes, box.shape, (0, 1, 2)) for k in box.wavevectors()], -1)
    for sheet in (simplex_in_cell(box, *gravity.particles(delta)), sheet_of_slabs(box, gravity.particle_slabs(delta))):
        np.testing.assert_allclose(sheet.velocity, expected, atol=1e-4 * expected.std())
