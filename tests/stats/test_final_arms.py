"""Arms by name, from an environment to the command line."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bwcro_jax as bw
from bwcro_jax.stats.tables import trial_table

SPEC = """
horizon = 4
cost = 1
trials = 5
keep = ["arm_counts"]
policies = { fixed = { kind = "tests.own_parts:FixedArm", arm = [0, 1] } }
env.rated = { kind = "scores", path = "ratings.csv", header = true }
env.coins = { kind = "bernoulli", means = [0.1, 0.2, 0.3] }
"""


def handmade():
    final = [[[1, 1, 1, 0], [2, 2, np.nan, 0]], [[np.nan] * 4, [1, 1, 1, 1]]]
    values = (("policy", "env", "trial"), final)
    names = (("env", "arm"), np.array([["small", "=large"], ["", ""]], object))
    coords = {"policy": ["b", "a"], "env": ["rated", "coins"], "trial": range(4), "arm_name": names}
    return xr.Dataset({"labels": values, "final_arm": values}, coords)


def test_choices_count_finished_trials_by_name_or_number():
    table = bw.stats.choices(handmade())
    assert list(table.share.items()) == [
        (("b", "rated", "=large"), 0.75),
        (("b", "rated", "small"), 0.25),
        (("b", "coins", "2"), 2 / 3),
        (("b", "coins", "0"), 1 / 3),
        (("a", "coins", "1"), 1.0),
    ]
    assert table.trials.tolist() == [4, 4, 3, 3, 4]
    np.testing.assert_allclose(table.iloc[0, 2:], [0.3006, 0.9544], atol=1e-4)
    assert len(bw.stats.choices(handmade(), env="rated")) == 2
    assert trial_table(handmade()).arm_name.tolist()[2:6] == ["=large", "small", "2", "2"]
    usual = [
        line.split("  ")[-1].strip() for line in bw.stats.table_text(handmade()).splitlines()[1:5]
    ]
    assert usual == ["=large (75.0%)", "-", "2 (66.7%)", "1 (100.0%)"]


def test_names_that_were_cut_down_are_refused():
    with pytest.raises(bw.InputError, match="cut down"):
        bw.stats.choices(handmade().isel(arm=1))


def test_a_sweep_stores_the_names_and_the_commands_print_them(tmp_path, bwcro):
    (tmp_path / "ratings.csv").write_text("item,007,größer\nq1,0,1\nq2,0.5,\n", "utf-8")
    (tmp_path / "spec.toml").write_text(SPEC)
    status, text, errors = bwcro("sweep", tmp_path / "spec.toml", "--out", tmp_path / "out")
    assert status == 0, errors
    assert "  0.0%  007 (100.0%)" in text and "100.0%  größer (100.0%)" in text
    results = bw.load(tmp_path / "out")
    assert results.arm_name.values.tolist() == [["007", "größer", ""], ["", "", ""]]
    bwcro("table", tmp_path / "out", "--variable", "final_arm", "--csv", tmp_path / "t.csv")
    assert pd.read_csv(tmp_path / "t.csv", dtype=str).choice.tolist() == ["007", "größer", "0", "1"]
