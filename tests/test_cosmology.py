import numpy as np
import pytest
import torch
from astropy.cosmology import FlatLambdaCDM, Flatw0waCDM
from helpers import assert_gradient, relative_error
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad, solve_ivp

import torchborg as tb


def test_agrees_with_borg(reference):
    table, cosmology = reference("cosmology"), tb.Cosmology()
    assert relative_error(cosmology.power(table["k"]), table["pk"]) < 3e-3
    np.testing.assert_allclose(cosmology.power(table["k"]), table["pk"], rtol=3e-3)
    for name, function in {
        "D": cosmology.growth,
        "f": cosmology.growth_rate,
        "r": cosmology.distance,
    }.items():
        assert relative_error(function(table["a"]), table[name]) < 1e-4


def test_runs_have_the_default_cosmology():
    assert vars(tb.configure().cosmology) == vars(tb.Cosmology())


@given(omega_m=st.floats(0.1, 1), z=st.floats(0.001, 20))
def test_distances_agree_with_astropy_and_invert(omega_m, z):
    cosmology = tb.Cosmology(omega_m=omega_m)
    distance = cosmology.distance(1 / (1 + z))
    assert distance == pytest.approx(FlatLambdaCDM(100, omega_m).comoving_distance(z).value, rel=1e-6)
    assert cosmology.scale_factor(distance) == pytest.approx(1 / (1 + z), rel=1e-8)


def test_growth_solves_its_equation():
    def slope(log_a, y):
        matter = 0.35 / (0.35 + 0.65 * np.exp(3 * log_a))
        return y[1], 1.5 * matter * y[0] - (2 - 1.5 * matter) * y[1]

    a, cosmology = np.array([0.3, 0.7, 1.0]), tb.Cosmology(omega_m=0.35)
    growth, change = solve_ivp(slope, (-8, 0), (1, 1), t_eval=np.log(a), rtol=1e-10).y
    np.testing.assert_allclose(cosmology.growth(a), growth / growth[-1], rtol=1e-7)
    np.testing.assert_allclose(cosmology.growth_rate(a), change / growth, rtol=1e-7)


@given(omega_m=st.floats(0.1, 0.9), w0=st.floats(-2, -0.6), wa=st.floats(-1, 0.2), z=st.floats(0.001, 20))
def test_dark_energy_distances_agree_with_astropy(omega_m, w0, wa, z):
    ours, theirs = tb.Cosmology(omega_m=omega_m, w0=w0, wa=wa), Flatw0waCDM(100, omega_m, w0=w0, wa=wa)
    assert ours.distance(1 / (1 + z)) == pytest.approx(theirs.comoving_distance(z).value, rel=1e-6)
    assert ours.hubble(1 / (1 + z)) == pytest.approx(theirs.H(z).value, rel=1e-12)


@pytest.mark.parametrize(("w0", "wa"), [(-1, 0), (-0.7, 0.2), (-1.4, -0.5)])
def test_both_orders_of_growth_solve_their_equations_with_dark_energy(w0, wa):
    theirs = Flatw0waCDM(100, 0.3, w0=w0, wa=wa)

    def slope(log_a, y):
        z = np.exp(-log_a) - 1
        drag, source = 0.5 - 1.5 * theirs.w(z) * theirs.Ode(z), 1.5 * theirs.Om(z)
        return y[1], source * y[0] - drag * y[1], y[3], source * (y[2] - y[0] ** 2) - drag * y[3]

    a, ours = np.array([0.2, 0.6, 1.0, 2.0]), tb.Cosmology(omega_m=0.3, w0=w0, wa=wa)
    y = solve_ivp(slope, (-12, 1), (1, 1, -3 / 7, -6 / 7), "DOP853", np.log(a), rtol=1e-9).y
    found = [f(a) for f in (ours.growth, ours.growth_rate, ours.second_growth, ours.second_growth_rate)]
    np.testing.assert_allclose(found, [y[0] / y[0, 2], y[1] / y[0], y[2] / y[0, 2] ** 2, y[3] / y[2]], rtol=1e-6)


@pytest.mark.parametrize("name", ["distance", "growth", "growth_rate", "second_growth", "hubble", "scale_factor"])
def test_autograd_differentiates_the_cosmology(name):
    def function(x):
        cosmology = tb.Cosmology(omega_m=x[0], w0=x[1], wa=x[2])
        return getattr(cosmology, name)(x[3:] * (2000 if name == "scale_factor" else 1))

    x = torch.tensor([0.31, -0.9, 0.1, 0.4, 0.9], dtype=torch.float64)
    plain = getattr(tb.Cosmology(omega_m=0.31, w0=-0.9, wa=0.1), name)
    np.testing.assert_allclose(function(x), plain(x[3:].numpy() * (2000 if name == "scale_factor" else 1)), rtol=1e-9)
    assert_gradient(function, x, step=1e-5)


def test_power_integrates_to_sigma8():
    cosmology = tb.Cosmology(omega_m=0.32, sigma8=0.7)

    def integrand(k):
        window = 3 * (np.sin(8 * k) - 8 * k * np.cos(8 * k)) / (8 * k) ** 3
        return k**2 * cosmology.power(k) * window**2 / (2 * np.pi**2)

    assert np.sqrt(quad(integrand, 1e-4, 20, limit=500)[0]) == pytest.approx(0.7, rel=1e-4)


K = np.geomspace(1e-4, 20, 600)
ROWS = [f"{k:.8e} {p:.8e}" for k, p in zip(K, tb.Cosmology().power(K), strict=True)]
CLASS_HEADER = ["# Matter power spectrum P(k) at redshift z=0", "#    1:k (h/Mpc)   2:P (Mpc/h)^3"]


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(CLASS_HEADER + ROWS),
        "\n".join(["#    k/h    P", *("   " + row for row in ROWS), ""]),
        "\ufeffMy spectrum, 2nd try\r\n\r\nk;P\r\n" + "\r\n".join(row.replace(" ", ";") for row in ROWS) + "\r\n;\r\n",
    ],
    ids=["class", "camb", "spreadsheet"],
)
def test_power_table(tmp_path, text):
    (tmp_path / "pk.dat").write_text(text, "utf-8")
    table, k = tb.read_power_table(tmp_path / "pk.dat"), np.geomspace(2e-3, 1, 50)
    np.testing.assert_allclose(table(k), tb.Cosmology().power(k), rtol=1e-4)
    assert table.sigma8 == pytest.approx(0.8159, rel=1e-4)
    with pytest.raises(tb.InputError, match="covers k"):
        table(30.0)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["# P(k) at redshift z=0.5", *ROWS], "line 1: .* z = 0"),
        ([*ROWS[:5], "0.1 oops"], "line 6: .* not a row of numbers"),
        (["0,001;500,5", *ROWS], "line 1: .* decimal points"),
        (ROWS[::-1], "line 2: k must rise"),
        ([*ROWS[:5], "1 -3"], "line 6: .* positive"),
        ([], "0 rows"),
    ],
)
def test_bad_power_table(tmp_path, lines, message):
    (tmp_path / "pk.dat").write_text("\n".join(lines))
    with pytest.raises(tb.InputError, match=f"pk.dat.*{message}"):
        tb.read_power_table(tmp_path / "pk.dat")
