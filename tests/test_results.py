"""What is derived from a run, against known answers; and how it leaves, as a page and as files."""

import json
import shutil
import sys
from dataclasses import replace

import h5py
import healpy
import numpy as np
import pytest
import torch
from astropy import units
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.wcs import WCS
from helpers import SMALL, TINY, load
from playwright.sync_api import sync_playwright

import torchborg as tb
from torchborg import analysis
from torchborg.analysis.projection import Projection
from torchborg.runs import model
from torchborg.survey.sky import SkyMap


def directions(nside):
    return np.stack(healpy.pix2vec(nside, np.arange(healpy.nside2npix(nside))), -1)


def test_the_convergence_of_a_uniform_sphere():
    box, cosmology, centre = tb.Box((60, 70, 80), (300,) * 3, (850, -100, 0)), tb.Cosmology(), np.array([1000, 60, 160])
    density = torch.tensor(0.5 * (sum((x - c) ** 2 for x, c in zip(box.axes(), centre, strict=True)) < 80**2))
    aims = centre + np.outer([0, 30, 60, 110], [0, 0.936, -0.351])
    aims /= np.linalg.norm(aims, axis=1, keepdims=True)
    r, source = aims @ centre, cosmology.distance(1 / 1090)
    chords = 2 * np.sqrt((80**2 - centre @ centre + r**2).clip(0))
    expected = (
        1.5 * cosmology.omega_m / 2997.92**2 * r * (source - r) / source / cosmology.scale_factor(r) * 0.5 * chords
    )
    found = analysis.project_convergence(box, cosmology, density, aims, 500, 1500)
    np.testing.assert_allclose(found, expected, rtol=0.03, atol=1e-9)


def test_a_known_lensing_amplitude_survives_the_chains_noise():
    """The observation is in another frame, and masked. Each half of the chain holds as much noise as signal."""
    random = np.random.default_rng(0)

    def harmonics():
        return 1e-5 * random.standard_normal((healpy.Alm.getsize(160), 2)) @ [1, 1j]

    signal, inside = harmonics(), directions(128)[:, 2] > 0.4
    halves = np.array([np.where(inside, healpy.alm2map(signal + harmonics(), 128), np.nan) for _ in range(2)])
    noise, rotated = 3 * harmonics(), healpy.Rotator(coord="CG").rotate_alm(signal)
    observed = np.where(abs(directions(64)[:, 2]) > 0.2, healpy.alm2map(0.8 * rotated + noise, 64), np.nan)
    found = analysis.cross_correlate(halves, SkyMap(observed, "galactic"))
    assert found["amplitude"] == pytest.approx(0.8, abs=2.5 * found["amplitude_error"])
    modes = (151**2 - 20**2) * np.mean(inside & np.isfinite(SkyMap(observed, "galactic").at(directions(128))))
    assert found["amplitude_error"] == pytest.approx(np.sqrt(1.5 * (9 + 0.8**2) / modes), rel=0.2)
    spectrum, relation = found["spectrum"], found["relation"]
    assert spectrum["model"] == pytest.approx(2e-10, rel=0.25)
    assert (abs(spectrum["cross"] - 0.8 * spectrum["model"]) < 3.5 * spectrum["error"]).all()
    assert (abs(relation["observed"] - 0.8 * relation["expected"]) < 3.5 * relation["error"]).all()
    fine = analysis.cross_correlate(
        halves, SkyMap(healpy.reorder(healpy.reorder(observed, r2n=True).repeat(256), n2r=True), "galactic")
    )
    assert fine["amplitude"] == pytest.approx(0.87 * found["amplitude"], rel=0.05)  # the window of the coarse pixels
    assert abs(analysis.cross_correlate(halves, SkyMap(observed, "equatorial"))["significance"]) < 3.5


def test_the_mean_convergence_is_the_samples_and_follows_the_truth(mock_run):
    kappa, maps = analysis.convergence(mock_run), np.array([*analysis.convergence_samples(mock_run)])
    np.testing.assert_allclose((kappa["mean"], kappa["std"]), (maps.mean(0), maps.std(0, ddof=1)), atol=1e-7)
    seen, truth = np.isfinite(kappa["mean"]), mock_run.model.gravity(rsd=False)(mock_run.truth["initial_density"])
    limits = tb.Cosmology().distance(1 / np.array([1.35, 1.5]))
    true = analysis.project_convergence(mock_run.box, tb.Cosmology(), truth, directions(128)[seen], *limits)
    assert np.corrcoef(kappa["mean"][seen], true)[0, 1] > 0.5


def test_a_clean_mock_shows_no_systematics(mock_run):
    ratios = np.concatenate([maps["signal_to_noise"] for maps in analysis.systematic_maps(mock_run).values()])
    assert np.sqrt(np.nanmean(ratios**2)) == pytest.approx(1, abs=0.25)
    assert np.nanmax(abs(ratios)) < 4


def test_an_injected_stripe_is_found(tmp_path):
    def declination(vectors):
        return np.degrees(np.arcsin(vectors[:, 2] / np.linalg.norm(vectors, axis=1)))

    options = (*SMALL, "shells=1", "mock.density=6e-4", "patch_nside=16", f"run_dir={tmp_path}")
    survey = load(*options)
    (clean,) = survey.catalogues
    # It is made of whole patches: the field takes a part of any edge that runs through one.
    offset = abs(declination(directions(16)) - 22)
    kept = np.where(offset < 5, 0.6, 1)[healpy.vec2pix(16, *survey.box.centres(clean.voxels).T)]
    striped = replace(clean, counts=np.random.default_rng(0).binomial(clean.counts.astype(int), kept).astype(float))
    run = tb.sample(tb.configure(*options), True, replace(survey, catalogues=(striped,)))
    maps = analysis.systematic_maps(run, 16)["shell_0"]
    assert np.nanmean(maps["mean"][offset < 2]) / np.nanmean(maps["mean"][offset > 8]) == pytest.approx(0.6, abs=0.08)
    assert np.nanmean(maps["signal_to_noise"][offset < 2]) < -2.5
    assert offset[np.nanargmin(maps["signal_to_noise"])] < 5


def test_a_clean_mock_passes_the_projected_test(mock_run):
    found = tb.analysis.projected_density(mock_run)
    assert not found["problems"]
    assert (found["power"]["mean"] < found["power"]["samples"]).all()
    truth = Projection(mock_run).statistics(mock_run.truth["density"])["log_power"].exp().numpy()
    assert found["power"]["samples"][-3:] == pytest.approx(truth[-3:], rel=0.3)
    assert found["power"]["samples"][-2:] == pytest.approx(found["power"]["prior"][-2:], rel=0.3)  # of many modes


def test_the_projected_test_sees_a_stripe_in_the_mean(mock_run, monkeypatch):
    x, y, z = mock_run.box.axes()
    stripe = torch.tensor(abs(np.degrees(np.arctan2(z, np.hypot(x, y))) - 27) < 1)
    mean = mock_run.mean("density") + 1.0 * stripe
    monkeypatch.setattr(mock_run, "mean", lambda _: mean)
    problems = " ".join(tb.analysis.projected_density(mock_run)["problems"])
    assert "power near" in problems
    assert "kurtosis" in problems


def test_published_bias_is_converted_by_kaisers_formula(mock_run, monkeypatch):
    monkeypatch.setitem(mock_run.settings, "published_bias", {"matter": [0.5, 1.0], "early": [50.0, 2.0]})
    found = tb.analysis.published_bias(mock_run)
    assert found["matter"]["expected"] == pytest.approx(1)
    assert found["early"]["expected"] == pytest.approx((83 / 28) ** 0.5, rel=1e-3)  # f = 1


def test_predicted_counts_match_those_fitted_and_those_held_out(mock_run):
    found, (fitted, held) = (
        analysis.predicted_counts(mock_run),
        (mock_run.survey.on_grid(n) for n in ("counts", "held_out")),
    )
    np.testing.assert_array_equal(
        fitted + held,
        load(*SMALL, templates={"t": {"path": np.sin(40 * directions(64)[:, 1]), "frame": "C"}}).on_grid("counts"),
    )
    assert held.sum() / (fitted + held).sum() == pytest.approx(0.2, abs=0.01)
    for own in (found["fitted"], found["held_out"]):
        assert own["predicted"].max() > 5 * own["predicted"].min()
        assert (abs(own["observed"] - own["predicted"]) < 3.5 * own["error"]).all()


def test_a_distant_survey_has_no_local_flow(mock_run):
    with pytest.raises(tb.InputError, match="observer inside the box"):
        tb.analysis.local_flow(mock_run)


def test_velocities_follow_the_truth(mock_run):
    particles = mock_run.model.gravity().particles(mock_run.truth["initial_density"])
    truth, mean = analysis.simplex_in_cell(box := mock_run.box, *particles).velocity, mock_run.mean("velocity")
    assert np.corrcoef(mean[mock_run.observed].flatten(), truth[mock_run.observed].flatten())[0, 1] > 0.6
    radial = (mock_run.mean("velocity") * model.directions(box)).sum(-1)
    torch.testing.assert_close(mock_run.mean("radial_velocity"), radial, atol=0.01, rtol=0)


def test_power_and_sky_maps(mock_run):
    for own in analysis.initial_power(mock_run).values():
        assert (abs(own["mean"] - 1) < 4 * own["cosmic_variance"]).all()
    (completeness,), (wave,) = analysis.completeness_maps(mock_run).values(), analysis.template_maps(mock_run).values()
    sky = directions(healpy.get_nside(wave))
    angle = np.degrees(np.arccos(sky @ healpy.ang2vec(192.859, 27.128, lonlat=True)))
    assert completeness[angle < 15] == pytest.approx(1, abs=0.1)
    assert np.isnan(completeness[angle > 19.5]).all()
    assert np.corrcoef(wave[angle < 15], np.sin(40 * sky[angle < 15, 1]))[0, 1] > 0.97


def test_at_finds_the_voxel_by_distance_and_by_redshift(mock_run):
    voxels = np.append(np.flatnonzero(mock_run.observed)[[5, 900]], 0)
    places = np.vstack([mock_run.box.centres(voxels), [[9, 9, 9]]])
    coords = SkyCoord(*places.T / 0.6774 * units.Mpc, representation_type="cartesian").galactic
    redshifts = 1 / tb.Cosmology().scale_factor(np.linalg.norm(places, axis=1)) - 1
    for found in (
        mock_run.at(coords, "density"),
        mock_run.at(SkyCoord(coords.l, coords.b, frame="galactic"), redshift=redshifts),
    ):
        np.testing.assert_array_equal(found["mean"], [*mock_run.mean("density").flatten()[voxels], np.nan])
        assert found["observed"].tolist() == [True, True, False, False]
        assert found["in_box"].tolist() == [True, True, True, False]
    velocity = mock_run.at(coords[0], "velocity")
    assert (velocity["std"].shape, velocity["std"].unit) == ((1, 3), "km/s")
    with pytest.raises(tb.InputError, match="either"):
        mock_run.at(SkyCoord(1, 2, unit="deg"))


def test_evolve_grows_as_linear_theory(mock_run):
    early, later = mock_run.evolve(-1, a=0.01), mock_run.evolve([*mock_run.samples("white_noise")][-1], a=0.02)
    assert float(later.density.std() / early.density.std()) == pytest.approx(2, rel=0.01)
    torch.testing.assert_close(tb.CIC(mock_run.box)(later.particles[0]), later.density, atol=1e-4, rtol=0)


def test_each_sample_is_measured_once_and_never_mistaken(tmp_path, monkeypatch):
    calls, measure = [], model.sheet_of_slabs
    monkeypatch.setattr(model, "sheet_of_slabs", lambda *arguments: calls.append(1) or measure(*arguments))

    def mean_velocity(*options):
        tb.sample(tb.configure(*TINY, "save_every=1", f"run_dir={tmp_path}", *options), quiet=True)
        return tb.open_run(tmp_path).mean("velocity")

    first = mean_velocity("samples=2")
    extended = [mean_velocity("samples=5") for _ in range(2)][-1]
    assert len(calls) == 5
    torch.testing.assert_close(
        extended, torch.stack([*tb.open_run(tmp_path).samples("velocity")]).mean(0), atol=1e-3, rtol=0
    )
    shutil.rmtree(tmp_path / "chain_0")
    assert not torch.equal(mean_velocity("samples=2", "seed=1"), first)
    assert len(calls) == 12


def test_a_users_layer_is_imported_only_with_trust(command, tmp_path, monkeypatch):
    (tmp_path / "own_bias.py").write_text("import torchborg\nclass Bias(torchborg.QuadraticBias): pass")
    k = np.geomspace(1e-4, 10, 300)
    np.savetxt("power.txt", np.transpose([k, tb.Cosmology().power(k)]))
    command("sample", *TINY, "bias._target_=own_bias.Bias", "power_table=power.txt", "run_dir=run")
    (tmp_path / "power.txt").unlink()
    built, build = [], model.build_tracer
    monkeypatch.setattr(model, "build_tracer", lambda *arguments: built.append(1) or build(*arguments))
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path != str(tmp_path)])
    command("report", "run_dir=run")
    assert str(tmp_path) not in sys.path
    absent = json.loads((tmp_path / "run/report/summary.json").read_text())["not_drawn"]
    assert (set(absent), built) == ({"systematics", "counts", "projection"}, [])
    assert "too few voxels" in absent["projection"]
    assert "trust=true" in absent["counts"]
    with monkeypatch.context() as edit, pytest.raises(tb.InputError, match="code of a layer has changed"):
        edit.setattr("own_bias.Bias.forward", lambda self, delta: delta.exp())
        analysis.predicted_counts(tb.open_run("run", trust=True))
    assert analysis.predicted_counts(tb.open_run("run", trust=True))


@pytest.fixture(scope="module")
def page(mock_run):
    truth = np.nan_to_num(analysis.convergence(mock_run)["mean"])
    return tb.write_report(mock_run, truth + np.random.default_rng(0).normal(0, 0.003, len(truth)), "equatorial")


def test_the_report_has_every_figure_and_strict_json(page):
    # This mock is not vetoed, is far away, and has a fixed cosmology.
    for name in set(tb.figures.__all__) - {"set_aside", "supergalactic", "bulk_flow", "masses", "cosmology"}:
        assert page.with_name(f"{name}.png").is_file()
        assert page.with_name(f"{name}.pdf").read_bytes().startswith(b"%PDF")
    summary = json.loads(page.with_name("summary.json").read_text(), parse_constant=pytest.fail)
    assert (summary["samples"], summary["not_drawn"]) == (40, {})
    assert summary["lensing"]["significance"] > 5


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_page_in_a_browser(page):
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        tab, faults, requests = browser.new_page(), [], []
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("request", lambda request: requests.append(request.url))
        tab.goto(page.as_uri())
        assert "onverged" in tab.locator("p").first.inner_text()
        assert tab.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert tab.locator("script").count() == 1
        assert "<script>$_{$" in tab.locator("pre").first.inner_text()

        def shown():
            return tab.locator("#place").inner_text(), tab.locator(".stack").screenshot()

        first = shown()
        tab.locator("#plane").press("ArrowLeft")
        moved = shown()
        tab.locator("#dots").uncheck()
        assert first[0] != moved[0] == shown()[0]
        assert len({first[1], moved[1], shown()[1]}) == 3
        assert (faults, [url for url in requests if not url.startswith("data:")]) == ([], [page.as_uri()])


def test_exports(mock_run, command):
    assert "files into" in command("export", f"run_dir={mock_run.folder}", "last=2")
    folder, box, white = mock_run.folder / "export", mock_run.box, [*mock_run.samples("white_noise")][-1].numpy()
    with fits.open(folder / "fits/real_density.fits") as cube:
        index = WCS(cube[0].header).world_to_array_index_values(*box.centres(np.array([12345]))[0])
        assert cube["STD"].data[index] == mock_run.std("real_density").flatten()[12345]
    assert fits.getdata(folder / "fits/velocity.fits").shape == (3, *box.shape[::-1])
    kappa, header = healpy.read_map(folder / "healpix/convergence.fits", h=True)
    assert dict(header)["COORDSYS"] == "C"
    np.testing.assert_allclose(healpy.ma(kappa).filled(np.nan), analysis.convergence(mock_run)["mean"], rtol=1e-6)
    assert sorted(path.name for path in (folder / "borg/chain_0").iterdir()) == ["mcmc_18.h5", "mcmc_19.h5"]
    with h5py.File(folder / "monofonic/chain_0/white_noise_19.h5") as file:
        cube = file["white_noise"][()]
    assert (cube.shape, cube.std()) == ((max(box.shape),) * 3, pytest.approx(1, abs=0.02))
    np.testing.assert_array_equal(cube[tuple(map(slice, box.shape))], white)


def test_a_script_for_borgs_samples_reads_ours(mock_run, data_dir):
    def script(path, box):
        """The layout, the variance of the modes, and how the initial field correlates with the final one."""
        with h5py.File(path) as file:
            scalars = {name: values[()] for name, values in file["scalars"].items()}
        white = scalars["s_field"] * np.prod(box.size) / np.sqrt(box.n_voxels)
        np.testing.assert_allclose(np.fft.rfftn(white, norm="ortho"), scalars["s_hat_field"], atol=1e-9)
        names = ("omega_m", "omega_b", "h", "n_s", "sigma8", "w", "wprime")
        cosmology = tb.Cosmology(*(float(scalars["cosmology"][name][0]) for name in names))
        linear = tb.LinearField(box, cosmology)(torch.tensor(white))
        assert white.std() == pytest.approx(1, abs=0.03)
        assert np.corrcoef(linear.flatten(), scalars["BORG_final_density"].ravel())[0, 1] > 0.5
        return {name: (values.ndim, values.dtype.names or values.dtype) for name, values in scalars.items()}

    theirs = script(data_dir.parent / "reference/borg_mcmc_sample.h5", tb.Box((32,) * 3, (500,) * 3))
    assert theirs.items() <= script(*tb.export_run(mock_run, ["borg"], last=1), mock_run.box).items()
