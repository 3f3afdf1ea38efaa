import gzip

import healpy
import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.table import Table, vstack
from helpers import load

import torchborg as tb
from torchborg.runs import survey_cache
from torchborg.settings import CatalogueSettings
from torchborg.survey import masks
from torchborg.survey.galaxies import read_galaxies


def read_mask(path, frame):
    return masks.read_mask(CatalogueSettings(mask=str(path), mask_frame=frame), None, ()).map


def edited(folder, tmp_path, edit):
    table = Table.read(folder / "galaxies.fits")
    edit(table)
    table.write(tmp_path / "edited.fits")
    return f"galaxies={tmp_path}/edited.fits"


def test_unclustered_galaxies_are_poisson_about_the_response(survey_options):
    survey = load(*survey_options, "shells=2")
    counts, response = (survey.on_grid(name)[survey.observed] for name in ("counts", "response"))
    assert np.mean((counts - response) ** 2 / response) == pytest.approx(1, abs=0.1)
    centres = survey.box.centres(np.flatnonzero(survey.observed))
    distance = np.linalg.norm(centres, axis=1)
    edges = (distance < distance.min() + 10, distance > distance.max() - 10, centres[:, 0] / distance < 0.981)
    for part in (*edges, centres[:, 2] > 0, centres[:, 2] < 0):
        assert abs(counts[part].sum() - response[part].sum()) < 3.5 * np.sqrt(response[part].sum())
    assert sum(len(catalogue.voxels) for catalogue in survey.catalogues) == survey.observed.sum()


def test_the_range_shrinks_to_the_galaxies(survey_options):
    wide = load(*survey_options, "z_min=0.05", "z_max=0.6")
    np.testing.assert_array_equal(wide.on_grid("response"), load(*survey_options).on_grid("response"))


def test_a_known_position_lands_in_a_known_voxel(survey_options, smooth_survey, tmp_path):
    def pile_up(table):
        table["RA"][:500], table["DEC"][:500], table["Z"][:500] = np.linspace(354.99, 355.01, 500), 6.0, 0.25

    box = ("box.shape=[20,24,24]", "box.size=[500,600,600]", "box.corner=[450,-300,-300]")
    counts = load(*survey_options, edited(smooth_survey, tmp_path, pile_up), *box).on_grid("counts")
    # 707.4 Mpc/h away: (700.8, −61.3, 73.9).
    assert np.unravel_index(counts.argmax(), counts.shape) == (10, 10, 15)


def test_boss_weights_by_hand(tmp_path):
    columns = {"ra": [1.0, 2], "Dec": [0.0, 0], "z": [0.5, 0.5], "WEIGHT_FKP": [0.3, 0.3]}
    columns |= {"WEIGHT_SYSTOT": [1.1, 0.9], "WEIGHT_CP": [2, 1], "WEIGHT_NOZ": [2, 1]}
    Table(columns).write(tmp_path / "g.fits.gz")
    for chosen, expected in ((None, [3.3, 0.9]), (["weight_systot", "WEIGHT_CP"], [2.2, 0.9]), ([], [1, 1])):
        galaxies, _ = read_galaxies(CatalogueSettings(str(tmp_path / "g.fits.gz"), weights=chosen))
        np.testing.assert_allclose(galaxies.weights, expected)


def test_weights_divide_the_response_or_multiply_the_counts(survey_options, smooth_survey, tmp_path):
    def weigh(table):
        table["WEIGHT"] = np.where(table["RA"] < 180, 2.0, 1.0)[:]
        table.remove_rows(np.flatnonzero(table["RA"] < 180)[::2])

    option = edited(smooth_survey, tmp_path, weigh)
    raw, weighted = load(*survey_options, option), load(*survey_options, option, "weighted_counts=true")
    east = np.broadcast_to(raw.box.axes()[1] > 30, raw.box.shape)
    np.testing.assert_allclose(weighted.on_grid("counts")[east], 2 * raw.on_grid("counts")[east])
    for survey in (raw, weighted):
        for side in (east, ~east):
            assert survey.on_grid("counts")[side].sum() == pytest.approx(
                survey.on_grid("response")[side].sum(), rel=0.03
            )


def test_orderings_and_frames_give_one_mask(smooth_survey, tmp_path):
    values = healpy.read_map(smooth_survey / "mask.fits")
    unseen = np.where(values > 0, values, healpy.UNSEEN)
    healpy.write_map(tmp_path / "nested.fits", healpy.reorder(values, r2n=True), nest=True, dtype=float)
    healpy.write_map(tmp_path / "partial.fits", unseen, partial=True, dtype=float)
    for name in ("nested", "partial"):
        np.testing.assert_array_equal(read_mask(tmp_path / f"{name}.fits", None).values, values)

    healpy.write_map(tmp_path / "galactic.fits", np.arange(12.0 * 16**2), coord="G", dtype=float)
    points = SkyCoord([10, 200, 300], [-40, 5, 70], unit="deg")
    expected = healpy.ang2pix(16, points.galactic.l.deg, points.galactic.b.deg, lonlat=True)
    np.testing.assert_array_equal(
        read_mask(tmp_path / "galactic.fits", None).at(points.cartesian.xyz.value.T), expected
    )
    with pytest.raises(tb.InputError, match="COORDSYS = G"):
        read_mask(tmp_path / "galactic.fits", "equatorial")


@pytest.mark.parametrize(
    ("options", "nside"),
    [(["z_min=0.45", "z_max=0.6"], 32), ([], 16), (["cell=50"], 8), (["mock.density=3e-6"], 4)],
    ids=["far", "near", "coarse", "sparse"],
)
def test_default_patches_follow_the_depth_the_voxels_and_the_density(options, nside):
    assert f"  patches: Nside {nside}" in load("experiment=demo", *options).account


def test_templates_and_patches(survey_options, smooth_survey):
    survey = load(*survey_options, f"+templates.east.path={smooth_survey}/east.fits", "patch_slices=2", "patch_nside=8")
    catalogue = survey.catalogues[0]
    centres = survey.box.centres(catalogue.voxels)
    np.testing.assert_allclose(catalogue.templates[0], centres[:, 1] / np.linalg.norm(centres, axis=1), atol=0.02)
    pixel = healpy.vec2pix(8, *centres.T)
    assert len(set(zip(catalogue.patch, pixel, strict=True))) == catalogue.patch.max() + 1
    assert catalogue.patch.max() + 1 == pytest.approx(2 * len(set(pixel)), abs=2)


def test_caps_and_shells_divide_a_survey():
    survey = load("experiment=demo", "mock.radius=180", "z_min=0", "z_max=0.05", "shells=2", "cell=20")
    assert [catalogue.name for catalogue in survey.catalogues] == ["north_0", "north_1", "south_0", "south_1"]
    assert survey.observed.sum() * survey.box.voxel_volume == pytest.approx(4 / 3 * np.pi * 148.3**3, rel=0.08)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda t: t.rename_column("Z", "ZED"), "no column Z. Its columns are RA, DEC, ZED"),
        (lambda t: t["DEC"].__setitem__(6, np.nan), "row 7: DEC is nan"),
        (lambda t: t.add_column(-1.0, name="WEIGHT"), "row 1: WEIGHT is -1"),
        (lambda t: t["RA"].__iadd__(-100), "100% of the galaxies .* lie outside the mask"),
        (lambda t: t["Z"].__imul__(3e5), "cz in km/s"),
        (lambda t: t["Z"].__imul__(3), "no galaxy at z = 0.2 to 0.3"),
        (lambda t: t.add_column(np.inf, name="WEIGHT"), "row 1: WEIGHT is inf"),
        (lambda t: t.__setitem__(slice(5000, 7000), t[:2000]), "2,000 duplicated rows.*galaxy 5001.*galaxy 1\\b"),
        (lambda t: t.remove_rows((t["DEC"] < 0) & (np.arange(len(t)) % 4 > 0)), "a flat mask fits"),
        (lambda t: t["RA"].__itruediv__(15), "RA is in hours"),
        (lambda t: t.remove_rows(t["DEC"] > 7), "% of the mask .* has no galaxies"),
        (lambda t: t.update({c: np.radians(t[c]) for c in ("RA", "DEC")}), "are in radians"),
        (lambda t: setattr(t["RA"], "unit", "arcmin"), "RA must be in deg or rad"),
    ],
)
def test_bad_catalogues(survey_options, smooth_survey, tmp_path, edit, message):
    with pytest.raises(tb.InputError, match=message) as caught:
        load(*survey_options, edited(smooth_survey, tmp_path, edit))
    assert "edited.fits" in str(caught.value)


@pytest.mark.parametrize("name", ["galaxies", "mask"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b[: len(b) // 2],
        lambda b: gzip.compress(b)[:-200],
        lambda b: b"RA,DEC,Z\n1,2,3\n",
        lambda b: b"",
    ],
    ids=["truncated", "truncated_gzip", "text", "empty"],
)
def test_damaged_files_are_named(survey_options, smooth_survey, tmp_path, name, damage):
    (tmp_path / "broken.fits").write_bytes(damage((smooth_survey / f"{name}.fits").read_bytes()))
    with pytest.raises(tb.InputError, match=r"broken\.fits"):
        load(*survey_options, f"{name}={tmp_path}/broken.fits")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            ["box.shape=[16,16,16]", "box.size=[500,360,600]", "box.corner=[450,-180,-300]"],
            "spans y .* periodic",
        ),
        (["box.shape=[16,16,16]"], "together"),
        (["cell=0.05"], "needs over .* GB"),
        (["cell=500"], "fills only"),
        (["z_min=0.4"], "z_min < z_max"),
        (["shells=1000"], "fewer shells"),
        (["patch_nside=3"], "power of 2"),
    ],
)
def test_bad_layouts(survey_options, options, message):
    with pytest.raises(tb.InputError, match=message):
        load(*survey_options, *options)


@pytest.mark.parametrize(
    ("value", "frame", "message"),
    [(1.0, "C", "constant"), (np.nan, "C", "no value"), (1.0, None, "its frame")],
)
def test_bad_templates(survey_options, tmp_path, value, frame, message):
    healpy.write_map(tmp_path / "t.fits", np.full(48, value), coord=frame, dtype=float)
    with pytest.raises(tb.InputError, match=rf"t\.fits.*{message}"):
        load(*survey_options, f"+templates.t.path={tmp_path}/t.fits")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [("frame", "mask is galactic"), ("ordering", "NESTED, not RING")],
)
def test_a_nearly_full_sky_mask_is_still_told_from_its_misreadings(mistake, message):
    mask = (abs(healpy.pix2vec(32, np.arange(12 * 32**2))[2]) > 0.1).astype(float)
    random = np.random.default_rng(0)
    sky = SkyCoord(random.uniform(0, 360, 9000), np.degrees(np.arcsin(random.uniform(-1, 1, 9000))), unit="deg")
    sky = sky[mask[healpy.ang2pix(32, sky.galactic.l.deg, sky.galactic.b.deg, lonlat=True)] > 0]
    given = {"galaxies": Table({"RA": sky.ra, "DEC": sky.dec, "Z": random.uniform(0.02, 0.05, len(sky))}), "cell": 30}
    assert load(mask=mask, mask_frame="galactic", **given).observed.any()
    with pytest.raises(tb.InputError, match=message):
        if mistake == "frame":
            load(mask=mask, **given)
        load(mask=healpy.reorder(mask, r2n=True), mask_frame="galactic", **given)


def test_a_mask_of_both_caps_serves_a_catalogue_of_one(survey_options, smooth_survey):
    mask = healpy.read_map(smooth_survey / "mask.fits")
    mask[healpy.query_disc(64, healpy.ang2vec(190, 30, lonlat=True), 0.3)] = 1
    survey = load(*survey_options, mask=mask)
    assert "its south cap only" in repr(survey)
    assert survey.has_data_of(load(*survey_options))


def test_radians_are_named_and_can_be_declared(survey_options, smooth_survey):
    table, mask = Table.read(smooth_survey / "galaxies.fits"), healpy.read_map(smooth_survey / "mask.fits")
    table.update({"RA": np.radians((table["RA"] + 180) % 360), "DEC": np.radians(table["DEC"])})
    turned = mask[healpy.vec2pix(64, *np.multiply(healpy.pix2vec(64, np.arange(len(mask))), [[-1], [-1], [1]]))]
    with pytest.raises(tb.InputError, match=r"in radians \(columns.angles=rad\)"):
        load(*survey_options, galaxies=table, mask=turned)
    assert "used: 5" in repr(load(*survey_options, "columns.angles=rad", galaxies=table, mask=turned))


def test_a_template_with_zeros_for_holes(survey_options, smooth_survey):
    east = healpy.read_map(smooth_survey / "east.fits")
    with pytest.raises(tb.InputError, match="seems to have holes"):
        load(*survey_options, templates={"stars": {"path": (east < 0.1) * (1000 + 100 * east), "frame": "C"}})


def test_a_few_repeated_rows_are_dropped_and_counted(survey_options, smooth_survey):
    table = Table.read(smooth_survey / "galaxies.fits")
    survey = load(*survey_options, galaxies=vstack([table, table[:30]]))
    assert "dropped: 30 repeated" in repr(survey)
    assert survey.has_data_of(load(*survey_options))


def test_lists_give_samples_and_no_galaxy_counts_twice(survey_options, smooth_survey, tmp_path):
    table = Table.read(smooth_survey / "galaxies.fits")
    both = np.arange(len(table)) % 10 == 0
    table[(np.arange(len(table)) % 2 == 1) | both].write(tmp_path / "odd (1).fits")
    table[::2].write(tmp_path / "évén.csv")
    survey = load(*survey_options, f"galaxies=[{tmp_path}/odd (1).fits, {tmp_path}/évén.csv]", "shells=[1,2]")
    assert [catalogue.name for catalogue in survey.catalogues] == ["odd_1_0", "évén_0", "évén_1"]
    assert "dropped: 6,000 also in odd_1" in repr(survey)
    np.testing.assert_array_equal(survey.on_grid("counts"), load(*survey_options).on_grid("counts"))
    with pytest.raises(tb.InputError, match="share 60,000 galaxies"):
        load(*survey_options, galaxies=[table, table])
    ra, east = (table["RA"] + 180) % 360 - 180, healpy.read_map(smooth_survey / "east.fits")
    mask = healpy.read_map(smooth_survey / "mask.fits")
    with pytest.raises(tb.InputError, match="false void"):
        load(
            *survey_options,
            galaxies=[table[ra < 2], table[ra > -2]],
            mask=[mask * (east < 0.03), mask * (east > -0.03)],
        )
    parted = load(*survey_options, galaxies=[table, table], z_min=[0.2, 0.25], z_max=[0.25, 0.3])
    assert parted.on_grid("counts").sum() == pytest.approx(survey.on_grid("counts").sum(), rel=0.1)


def test_default_shells_are_about_200_mpc_deep_and_well_filled():
    deep = ("experiment=demo", "shells=null", "z_min=0.4", "z_max=0.7", "cell=40")
    assert [len(load(*deep, f"mock.density={density}").catalogues) for density in (1e-3, 1.7e-4, 1e-5)] == [3, 2, 1]


def test_the_cache_goes_by_content(survey_options, smooth_survey, tmp_path, monkeypatch):
    calls, build = [], survey_cache.build_survey
    monkeypatch.setattr(survey_cache, "build_survey", lambda *arguments: calls.append(1) or build(*arguments))
    options, copy = (*survey_options, f"cache_dir={tmp_path}/cache"), tmp_path / "copy.fits"
    first, table = load(*options), Table.read(smooth_survey / "galaxies.fits")
    copy.write_bytes((smooth_survey / "galaxies.fits").read_bytes())
    again = load(*options, "samples=7", galaxies=copy)
    assert (len(calls), again.has_data_of(first), repr(again)) == (1, True, repr(first))
    table[100:].write(copy, overwrite=True)
    for change in (
        {"galaxies": copy},
        {"cosmology": {"omega_m": 0.3}},
        {"galaxies": table[1:]},
        {"galaxies": table[2:]},
    ):
        assert not load(*options, **change).has_data_of(first)
    for entry in (tmp_path / "cache").iterdir():
        entry.write_bytes(b"damaged")
    assert load(*options).has_data_of(first)
    assert load(*options, cache_dir=copy / "not a folder").has_data_of(first)


def test_a_run_on_a_table_and_an_array_resumes_only_on_the_same(survey_options, smooth_survey, tmp_path):
    table, mask = Table.read(smooth_survey / "galaxies.fits"), healpy.read_map(smooth_survey / "mask.fits")
    options = (*survey_options, "cell=60", "warmup=15", "sampler.length=0.3", f"run_dir={tmp_path}")
    run = tb.sample(tb.configure(*options, galaxies=table, mask=mask, samples=1), quiet=True)
    assert run.survey.has_data_of(load(*options))
    assert tb.sample(tb.configure(*options, galaxies=table.copy(), mask=mask, samples=2), quiet=True).n_samples == 2
    with pytest.raises(tb.InputError, match="galaxies: the content of <galaxies>"):
        tb.sample(tb.configure(*options, galaxies=table[1:], mask=mask), quiet=True)


def test_cmass_south(data_dir):
    survey = load("experiment=cmass_south", f"data_dir={data_dir}")
    assert "1,769 deg²" in repr(survey)
    assert "galaxies read: 109,636" in repr(survey)
    assert 0.98 * 109_636 < survey.on_grid("counts").sum() <= 109_636
    for catalogue in survey.catalogues:
        assert catalogue.counts.sum() == pytest.approx(catalogue.response.sum(), rel=0.015)
        assert np.corrcoef(catalogue.templates)[0, 1] > 0.2  # dust and stars both rise towards the Galaxy
