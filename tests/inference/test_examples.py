"""Each example runs, and finds what its comments say."""

import runpy
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
from numpy.testing import assert_allclose

matplotlib.use("agg")


def run(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"), run_name="__main__")


def test_clotting(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["clotting.py", str(tmp_path / "plot.png")])
    found = run("clotting")
    plt.close("all")
    assert_allclose(found["comparison"]["aic"], [63.2, 110.5, 60.7], atol=0.05)
    assert_allclose(found["intervals"]["upper"], found["gamma"].params + 1.959964 * found["gamma"].bse, rtol=1e-6)
    assert_allclose(found["least"], 2.94, atol=0.005)
    assert plt.imread(tmp_path / "plot.png").std() > 0


def test_insurance():
    found = run("insurance")
    assert list(found["candidates"]["pvalue"] < 0.01) == [True, True, False]
    for model, level, truth in [("frequency", "rural", 0.7), ("frequency", "young", 2), ("severity", "city", 1.2)]:
        row = found[model].relativities().droplevel("term").loc[level]
        assert row["lower"] < truth < row["upper"]
    assert_allclose(found["balance"], 1, atol=0.005)


def test_risk_ratios():
    naive, clustered, odds = run("risk_ratios")["ratios"].itertuples()
    assert clustered.lower < naive.lower < 0.7 < naive.upper < clustered.upper
    assert odds.relativity < clustered.relativity - 0.05


def test_pricing():
    found = run("pricing")
    assert (found["candidates"]["pvalue"] > 0.01).all()
    *sound, overpriced = found["balance"]
    assert_allclose(sound, 1, atol=0.04)
    assert overpriced > 1.2
    assert found["after"].gini > found["before"].gini
    assert_allclose(found["in_database"], found["premiums"]["frequency x severity"], rtol=1e-9)


def test_cohort():
    found = run("cohort")
    crude, adjusted = found["ratios"].query("contrast == 'current / never'").itertuples()
    assert crude.upper < adjusted.lower < found["truth"] < adjusted.upper
    assert found["curve"].loc[36, "lower"] < 2.718**1.44 < found["curve"].loc[36, "upper"]
