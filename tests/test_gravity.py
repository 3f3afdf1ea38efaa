import copy
import itertools
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from helpers import assert_gradient, linear_field, relative_error, value_and_pullback
from hypothesis import given
from hypothesis import strategies as st

import torchborg as tb
from torchborg.kernels import cpu, lpt
from torchborg.kernels.modes import from_modes, to_modes

COSMOLOGY = tb.Cosmology()
BOX = tb.Box((12, 10, 9), (190.0, 170.0, 130.0), (-60.0, 300.0, -20.0))


def without_nyquist(field):
    spectrum = torch.fft.fftn(field)
    for axis, n in enumerate(field.shape):
        spectrum.select(axis, n // 2).zero_()
    spectrum[0, 0, 0] = 0
    return torch.fft.ifftn(spectrum).real


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("name", ["lpt", "lpt_rsd", "lpt_lightcone", "lpt_lightcone_rsd"])
def test_agrees_with_borg(reference, name, dtype):
    case = reference(name)
    switches = {key: case[key].item() for key in ("order", "supersampling", "lightcone", "rsd")}
    gravity = tb.LPT(tb.Box((32, 32, 32), case["size"], case["corner"]), COSMOLOGY, **switches).to(dtype)
    delta = torch.tensor(case["delta_linear"], dtype=dtype, requires_grad=True)
    density = gravity(delta)
    assert density.dtype == dtype
    assert relative_error(density, case["density"]) < 1e-4
    if "gradient" in case:
        density.backward(torch.tensor(case["cotangent"], dtype=dtype))
        assert relative_error(without_nyquist(delta.grad), case["gradient"]) < 5e-3


@pytest.mark.parametrize("supersampling", [1, 2, 3])
@pytest.mark.parametrize(("lightcone", "rsd"), [(False, False), (True, True)])
def test_gradient(supersampling, lightcone, rsd):
    gravity = tb.LPT(BOX, COSMOLOGY, supersampling=supersampling, lightcone=lightcone, rsd=rsd)
    assert_gradient(gravity, linear_field(BOX))


def test_gradients_of_the_separate_layers():
    assert_gradient(tb.LinearField(BOX, COSMOLOGY), torch.randn(BOX.shape).double())
    assert_gradient(tb.CIC(BOX), 400 * torch.randn(700, 3).double())
    assert_gradient(lambda delta: torch.cat(tb.LPT(BOX, COSMOLOGY).particles(delta)), linear_field(BOX))


@given(st.tuples(*[st.integers(4, 9)] * 3))
def test_modes_keep_the_norm_and_have_the_right_gradients(shape):
    field = torch.randn(shape, dtype=torch.float64)
    modes = to_modes(field)
    torch.testing.assert_close(modes.norm(), field.norm())
    torch.testing.assert_close(from_modes(modes, shape), field)
    assert_gradient(lambda x: torch.view_as_real(to_modes(x)), field)
    assert_gradient(lambda x: from_modes(torch.view_as_complex(x), shape), torch.randn(*modes.shape, 2).double())


def test_linear_field_has_the_prior_power():
    box = tb.Box((48, 40, 32), (600.0, 600.0, 400.0))
    k, spectrum = box.wavenumbers(), torch.fft.rfftn(linear_field(box)).numpy()
    power = abs(spectrum[k > 0]) ** 2 * box.voxel_volume / box.n_voxels
    assert np.mean(power / COSMOLOGY.power(k[k > 0])) == pytest.approx(1, abs=0.02)
    assert abs(spectrum[0, 0, 0]) < 1e-9


def test_plane_wave_moves_as_zeldovich_says():
    box, a = tb.Box((16, 4, 4), (400.0, 100.0, 100.0)), 1 / 1.5
    k, q = 2 * np.pi / 400, torch.tensor(box.axes(2)[0]).expand(32, 8, 8).flatten()
    delta = 0.3 * torch.cos(k * torch.tensor(box.axes()[0])).expand(box.shape)
    x, v = tb.LPT(box, COSMOLOGY, a=a).particles(delta)
    shift = -0.3 * float(COSMOLOGY.growth(a)) / k * torch.sin(k * q)
    assert ((x[:, 0] - q - shift + 200) % 400 - 200).abs().max() < 1e-9
    hubble = 100 * np.sqrt(0.2889 / a**3 + 0.7111)
    torch.testing.assert_close(v[:, 0], a * hubble * float(COSMOLOGY.growth_rate(a)) * shift)
    assert v[:, 1:].abs().max() < 1e-9


@pytest.mark.parametrize("axis", [0, 1])
def test_kaiser_boost_is_along_the_line_of_sight(axis):
    box, a = tb.Box((32, 32, 4), (800.0, 800.0, 100.0), (1e7, 0.0, 0.0)), 1 / 1.5
    wave = torch.cos(2 * np.pi / 800 * torch.tensor(box.axes()[axis] - box.corner[axis]) + 0.1).expand(box.shape)
    density = tb.LPT(box, COSMOLOGY, a=a, rsd=True)(1e-3 * wave)
    boost = 1 + (axis == 0) * COSMOLOGY.growth_rate(a)
    assert (density * wave).sum() / (1e-3 * wave**2).sum() == pytest.approx(COSMOLOGY.growth(a) * boost, rel=0.01)


def test_light_cone_growth_holds_across_the_papers_box():
    box = tb.Box((16, 16, 16), (4000.0,) * 3, (-2200.0, -2000.0, -300.0))
    delta, q = linear_field(box), np.stack(np.broadcast_arrays(*box.axes()), -1).reshape(-1, 3)
    moves = [
        (tb.LPT(box, COSMOLOGY, supersampling=1, lightcone=cone).particles(delta)[0].numpy() - q + 2000) % 4000 - 2000
        for cone in (True, False)
    ]
    growth = COSMOLOGY.growth(COSMOLOGY.scale_factor(np.linalg.norm(q, axis=1)))
    np.testing.assert_allclose(moves[0], growth[:, None] * moves[1], rtol=1e-5, atol=1e-9)


@given(
    shape=st.tuples(*[st.integers(4, 11)] * 3),
    shift=st.tuples(*[st.integers(-5, 5)] * 3),
    amplitude=st.sampled_from([0.1, 1.0, 30.0]),
)
def test_mass_is_kept_and_whole_cell_shifts_commute(shape, shift, amplitude):
    box = tb.Box(shape, (100.0, 120.0, 90.0))
    gravity, delta = tb.LPT(box, COSMOLOGY, lightcone=False, rsd=False), amplitude * linear_field(box)
    density = gravity(delta)
    assert abs(density.mean()) < 1e-12
    assert density.min() >= -1 - 1e-12
    torch.testing.assert_close(gravity(delta.roll(shift, (0, 1, 2))), density.roll(shift, (0, 1, 2)))
    torch.testing.assert_close(tb.CIC(box)(gravity.particles(delta)[0]), density)


def test_cic_shares_one_particle_across_the_periodic_edge():
    box = tb.Box((4, 4, 4), (40.0, 40.0, 40.0), (100.0, 0.0, 0.0))
    mass = (tb.CIC(box)(torch.tensor([[97.5, 10.0, 15.0]])) + 1) / 64
    expected = torch.zeros(4, 4, 4)
    expected[0, 1, 1:3], expected[3, 1, 1:3] = 0.375, 0.125
    torch.testing.assert_close(mass, expected)


@pytest.mark.parametrize("amplitude", [1, 5, 40])
def test_threads_and_regions_give_the_whole_box_result(threads, amplitude):
    box = tb.Box((48, 36, 32), (750.0, 600.0, 500.0), (200.0, -300.0, -100.0))
    region = torch.zeros(box.shape, dtype=torch.bool)
    region[20:26, 8:14, 10:20] = region[0, 0, -1] = region[40, 20, 3] = True
    delta, cotangent = amplitude * linear_field(box), torch.randn(box.shape).double()
    threads(1)
    density, gradient = value_and_pullback(tb.LPT(box, COSMOLOGY), delta, cotangent * region)
    for count, mask in itertools.product((1, 5), (None, region)):
        threads(count)
        gravity = tb.LPT(box, COSMOLOGY, region=mask)
        found = value_and_pullback(gravity, delta, cotangent * region if mask is None else cotangent)
        torch.testing.assert_close(found, (density if mask is None else density * region, gradient), atol=1e-10, rtol=0)


@given(st.integers(2, 6), st.booleans(), st.sampled_from([1.0, 8.0]))
def test_shares_add_up_to_the_whole(count, with_region, amplitude):
    delta, cotangent = amplitude * linear_field(BOX), torch.randn(BOX.shape).double()
    region = torch.zeros(BOX.shape, dtype=torch.bool)
    region[1:4, 2:6] = True
    whole = tb.LPT(BOX, COSMOLOGY, region=region if with_region else None)
    shares = [value_and_pullback(whole.share(index, count), delta, cotangent) for index in range(count)]
    found = tuple(map(sum, zip(*shares, strict=True)))
    torch.testing.assert_close(found, value_and_pullback(whole, delta, cotangent), atol=1e-10, rtol=0)


def test_scratch_does_not_grow_by_a_grid_a_thread(threads):
    box = tb.Box((256, 16, 16), (4000.0, 250.0, 250.0))
    gravity, delta = tb.LPT(box, tb.Cosmology()), linear_field(box, torch.float32)
    plan, peaks = gravity.plan(delta)[0], []
    for count in (1, 64):
        threads(count)
        planes, store = plan.transform.planes(cpu, to_modes(delta).numpy()), np.empty(24 * box.n_voxels, np.float32)
        shares = cpu.in_parallel(partial(lpt.paint, plan, cpu, planes, store, keep=False), plan.work)
        assert len(shares) == count
        peaks.append(sum(canvas.size for (canvas, _), _ in shares))
    assert peaks[1] < 5 * peaks[0]


def test_overlapping_graphs_do_not_share_scratch():
    gravity, cotangent = tb.LPT(BOX, COSMOLOGY), torch.randn(BOX.shape).double()
    fields = [linear_field(BOX).requires_grad_() for _ in range(3)]
    expected = [value_and_pullback(gravity, field, cotangent)[1] for field in fields]
    outputs = [gravity(field) for field in fields]
    for output, field, gradient in [*zip(outputs, fields, expected, strict=True)] * 2:
        assert torch.equal(torch.autograd.grad(output, field, cotangent, retain_graph=True)[0], gradient)


def test_used_layers_copy_and_fuse():
    linear, gravity, noise = (
        tb.LinearField(BOX, COSMOLOGY),
        tb.LPT(BOX, COSMOLOGY),
        torch.randn(BOX.shape).double(),
    )
    cotangent = torch.randn_like(noise)
    expected = value_and_pullback(torch.nn.Sequential(linear, gravity), noise, cotangent)
    torch.testing.assert_close(value_and_pullback(gravity.after(linear), noise, cotangent), expected)
    for clone in (copy.deepcopy(gravity), pickle.loads(pickle.dumps(gravity))):
        assert torch.equal(clone(linear(noise)), expected[0])


def test_edited_settings_take_effect():
    gravity, delta = tb.LPT(BOX, COSMOLOGY), linear_field(BOX)
    gravity(delta)
    gravity.rsd = False
    assert torch.equal(gravity(delta), tb.LPT(BOX, COSMOLOGY, rsd=False)(delta))


def test_softening_keeps_the_density_and_removes_the_jumps():
    gravity, delta, direction = tb.LPT(BOX, COSMOLOGY, rsd=False), linear_field(BOX), linear_field(BOX)
    cotangent = torch.zeros(BOX.shape).double()
    cotangent[2:-2, 2:-2, 2:-2] = torch.randn(8, 6, 5)

    def along_a_line(softening):
        points = (delta + t * direction for t in np.linspace(0, 0.004, 20))
        values, gradients = zip(
            *(value_and_pullback(lambda d: gravity(d, softening), p, cotangent) for p in points), strict=True
        )
        return torch.stack(values), torch.stack(gradients)

    (values, exact), (soft_values, soft) = along_a_line(0), along_a_line(0.5)
    assert torch.equal(values, soft_values)
    assert relative_error(soft, exact) < 0.1
    assert soft.diff(n=2, dim=0).norm() < 0.02 * exact.diff(n=2, dim=0).norm()


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("bad", [torch.nan, torch.inf, 1e30])
def test_wild_fields_do_not_crash(bad):
    delta = linear_field(BOX, torch.float32)
    delta[3, 4, 5] = bad
    density, _ = value_and_pullback(tb.LPT(BOX, COSMOLOGY, region=torch.rand(BOX.shape) < 0.1), delta, delta)
    assert density.isnan().any()


def test_misuse_is_named():
    with pytest.raises(tb.InputError, match=r"shape \(4, 4, 4\); the box has \(12, 10, 9\)"):
        tb.LPT(BOX, COSMOLOGY)(torch.zeros(4, 4, 4))
    with pytest.raises(tb.InputError, match="float32 or float64"):
        tb.LPT(BOX, COSMOLOGY)(torch.zeros(BOX.shape, dtype=torch.int64))
    with pytest.raises(tb.InputError, match="not both"):
        tb.LPT(BOX, COSMOLOGY, lightcone=True, a=0.5)
    with pytest.raises(tb.InputError, match="light cone ends"):
        tb.LPT(tb.Box((4, 4, 4), (2e4,) * 3), COSMOLOGY)
