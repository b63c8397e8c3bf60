import pandas as pd
import pytest

import bwcro_jax as bw
from bwcro_jax.paper.experiments import EXPERIMENTS, SPECS, chosen
from bwcro_jax.paper.figures import FIGURES
from bwcro_jax.spec.keys import make_spec


def test_every_spec_file_is_an_experiment_with_a_figure():
    assert {path.stem for path in SPECS.glob("*.toml")} == set(EXPERIMENTS) == set(FIGURES)


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_specs_are_valid_and_have_the_promised_trials(name):
    full, quick = (make_spec(EXPERIMENTS[name].spec(quick), SPECS) for quick in (False, True))
    assert full.trials == (100 if name in ("figure4", "figure5", "figure6", "figure7") else 1000)
    assert quick.trials < full.trials and list(quick.axes) == list(full.axes)


def test_a_figure_has_several_spellings():
    found = chosen(["4", "Fig4", "figure 12", "Scaling"])
    assert [experiment.name for experiment in found] == ["figure4", "figure12", "scaling"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["2", "8"], "there is no figure8"),
        (["scalng"], "did you mean 'scaling'"),
        (["--trials", "1"], "at least 2"),
        (["2", "--r6a", "day.gz"], "--r6a is for figure5"),
        (["--r6a", "no-such-day.gz"], "no-such-day.gz"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(bwcro, tmp_path, arguments, cause):
    status, _, errors = bwcro("paper", "--out", tmp_path, *arguments)
    assert status == 2 and cause in errors and errors.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_an_experiment_is_written_and_extended_but_not_replaced_unasked(bwcro, tmp_path):
    command = ("paper", "2", "--out", tmp_path)
    assert bwcro(*command, "--trials", 8)[0] == 0
    first = bw.load(tmp_path / "figure2")
    assert (tmp_path / "figure2.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "figure2.pdf").read_bytes().startswith(b"%PDF")

    status, output, _ = bwcro(*command, "--quick")
    assert status == 0 and "Figure 2, 100 trials" in output
    assert bw.load(tmp_path / "figure2").regret.isel(trial=slice(8)).equals(first.regret)
    table = pd.read_csv(tmp_path / "figure2.csv").set_index(["policy", "gap"])
    assert table.loc[("Fixed-N", 0.05), "labels"] == 3237  # ⌈(TK/2c)^(2/3)⌉
    claims = pd.read_csv(tmp_path / "claims.csv").set_index(["name", "reading"])
    sooner = claims.loc["mcch_commits_sooner", "default"]
    assert (sooner.verdict, sooner.trials) == ("holds", 100)

    status, _, errors = bwcro(*command, "--trials", 4)
    assert status == 2 and "--overwrite" in errors
    assert bw.load(tmp_path / "figure2").sizes["trial"] == 100
    assert bwcro(*command, "--trials", 4, "--overwrite")[0] == 0
    assert bw.load(tmp_path / "figure2").sizes["trial"] == 4
