import numpy as np
import pandas as pd
import pytest

import bwcro_jax as bw
from bwcro_jax.plots.panels import default_figures
from bwcro_jax.sweep.store.formats import write_result
from tests.stats.handmade import (
    AWKWARD,
    handmade,
    replayed,
    two_gaps,
    with_metrics,
    with_two_own_axes,
)


@pytest.fixture
def stored(tmp_path):
    def store(results):
        (folder := tmp_path / "sweep").mkdir()
        write_result(folder / "results.nc", results)
        return folder

    return store


def test_plot_stays_in_its_folder_whatever_the_names(bwcro, stored, tmp_path):
    folder = stored(handmade([[1, 2]] * 4, policies=AWKWARD))
    status, out, err = bwcro("plot", folder, "--format", "svg")
    names = ("regret_over_time", "labels_over_time", "regret_split", "regret_distribution")
    expected = [folder / "plots" / f"{name}.svg" for name in names]
    assert (status, err, out.split()) == (0, "", list(map(str, expected)))
    assert set(tmp_path.rglob("*.*")) == {*expected, folder / "results.nc"}


def test_plot_draws_a_replay_without_regret(bwcro, stored, tmp_path):
    assert bwcro("plot", stored(replayed()), "--out", out := tmp_path / "figures")[0] == 0
    assert {path.name for path in out.iterdir()} == {
        "reward_over_time.png",
        "labels_over_time.png",
        "reward_distribution.png",
    }
    assert (out / "reward_over_time.png").read_bytes().startswith(b"\x89PNG")


def test_further_axes_become_a_few_panels_and_the_title_says_which():
    axes = {"cost": [1, 2], "gap": range(9), "delta": [0.1, 0.2, 0.3]}
    regret = np.arange(54).reshape(1, 2, 9, 3, 1)
    name, figure = next(default_figures(handmade(regret, axes=axes)))
    assert name == "regret_over_time"
    assert figure.get_suptitle() == "horizon = 10, delta = 0.2; 3 of 9 values of gap"
    assert [ax.lines[0].get_ydata()[-1] for ax in figure.axes] == [1, 13, 25, 28, 40, 52]
    assert figure.axes[4].get_title() == "cost = 2, gap = 4"
    assert len(figure.legends) == 1


def test_two_axes_give_lines_against_each_and_a_map():
    results = handmade(np.arange(16).reshape(2, 2, 2, 2), axes={"../gap": [1, 2], "cost": [1, 2]})
    assert [name for name, _ in default_figures(results)][4:] == [
        "regret_against____gap",
        "labels_against____gap",
        "regret_against_cost",
        "labels_against_cost",
        "winners____gap_cost",
    ]


def test_table_prints_paired_differences(bwcro, stored):
    status, out, _ = bwcro("table", stored(two_gaps()), "--versus", "a")
    assert status == 0
    assert [line.split() for line in out.splitlines()[:3]] == [
        ["gap", "policy", "difference", "low", "high", "better"],
        ["0.1", "b", "1.00", "1.00", "1.00", "a"],
        ["0.2", "b", "0.00", "-2.48", "2.48", "undecided"],
    ]


def test_table_is_told_which_way_a_variable_is_better(bwcro, stored):
    folder = stored(two_gaps().assign(excess=lambda results: results.regret))
    status, _, err = bwcro("table", folder, "--variable", "excess", "--format", "latex")
    assert status == 2 and "--better" in err
    out = bwcro("table", folder, "--variable", "excess", "--versus", "a", "--better", "less")[1]
    assert out.splitlines()[1].split()[-1] == "a"


def test_table_selects_by_text(bwcro, stored):
    folder = stored(two_gaps().assign_coords(policy=["=1+1", "b"]))
    out = bwcro("table", folder, "--at", "gap=2e-1", "--at", "policy==1+1")[1]
    assert [line.split()[:3] for line in out.splitlines()[1:-1]] == [["0.2", "=1+1", "5.00"]]


def test_table_shows_a_replays_steps(bwcro, stored):
    heading, first, *_ = bwcro("table", stored(replayed()), "--per-step")[1].splitlines()
    assert heading.split()[-3:] == ["labels", "reward", "steps"]
    assert "0.500 ± 0.000" in first


def test_table_writes_each_kind_of_csv(bwcro, stored, tmp_path):
    command = ("table", stored(two_gaps()), "--csv", path := tmp_path / "t.csv")
    assert bwcro(*command)[0] == 0
    status, _, err = bwcro(*command, "--per-trial")
    assert (status, "--overwrite" in err) == (2, True)
    assert pd.read_csv(path).regret.tolist() == [2, 5, 3, 5]
    bwcro(*command, "--per-trial", "--overwrite", "--at", "gap=0.1")
    assert pd.read_csv(path).regret.tolist() == [1, 2, 3, 2, 3, 4]
    bwcro(*command, "--versus", "b", "--overwrite")
    assert pd.read_csv(path).difference.tolist() == [-1, 0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("plot --at gap", "should be NAME=VALUE"),
        ("plot --at gap=0.3", "gap = 0.3 was not run"),
        ("table --at gapp=0.1", "did you mean 'gap'"),
        ("table --versus z", "unknown policy 'z'"),
        ("table --versus a --at policy=a", "needs a second policy"),
        ("table --per-trial", "needs --csv"),
        ("plot --versus z", "unknown policy 'z'"),
        (r"plot --name gap=$\gap$", "cannot set this maths"),
        ("table --name gap", "should be NAME=VALUE"),
        ("table --versus a --variable regret --variable labels", "one --variable at a time"),
        ("plot --style a=red", "should be POLICY.KEY=VALUE"),
        ("plot --style z.color=red", "unknown policy 'z'"),
        ("plot --style a.linewidth=thick", "the style of 'a'"),
        ("plot --quantiles 0.9 0.1", "a low and a high"),
        ("table --correction holm", "--correction is for means in --format latex"),
        ("table --format latex --across gapp", "did you mean 'gap'"),
        ("table --quantiles --versus a", "neither --versus"),
        ("compare --correction holms", "did you mean 'holm'"),
        ("compare --format latex --csv t.csv", "choose --csv or --format latex"),
        ("trials --half-width 0", "above 0"),
        ("table --confidence 95", "between 0 and 1"),
    ],
)
def test_bad_arguments_get_one_line(bwcro, stored, arguments, message):
    command, *options = arguments.split()
    status, out, err = bwcro(command, folder := stored(two_gaps()), *options)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert not (folder / "plots").exists()


def test_a_real_sweep_can_be_read_while_unfinished(bwcro, tmp_path):
    env = bw.envs.TwoArmed(gap=0.5)
    bw.run(env=env, policies=["ucb", "wiw"], horizon=1000, cost=1, trials=50, out=tmp_path)
    for path in (tmp_path / "results.nc", *tmp_path.glob("shards/0001-0001-*")):
        path.unlink()
    status, out, err = bwcro("table", tmp_path, "--variable", "labels")
    assert (status, "50.0% finished" in err) == (0, True)
    rows = [line.split() for line in out.splitlines()[1:3]]
    assert rows == [["ucb", "50", "1,000", "±", "0"], ["wiw", "0", "-"]]
    status, out, err = bwcro("plot", tmp_path)
    assert (status, len(out.splitlines()), err.count("\n")) == (0, 4, 1)
    assert "no trial to plot" in bwcro("plot", tmp_path, "--at", "policy=wiw")[2]


def test_the_default_plots_and_table_cope_with_environments_and_metrics(bwcro, stored):
    found = dict(default_figures(with_metrics()))
    assert [ax.get_title() for ax in found["regret_split"].axes] == ["env = calm", "env = wild"]
    assert found["regret_against_env"].axes[0].lines[0].get_ydata().tolist() == [2, 5]
    first = bwcro("table", stored(with_metrics()))[1].splitlines()[1]
    assert first.split()[:3] == ["calm", "a", "2.00"]


def test_regret_is_drawn_only_for_the_environments_that_have_it():
    results = with_metrics().drop_vars(["regret_trial_curve", "score", "pulls"])
    results["steps"] = results.labels.where(results.env == "wild")
    for name in ("regret", "action_regret"):
        results[name] = results[name].where(results.env == "calm")
    panels = {name: len(figure.axes) for name, figure in default_figures(results)}
    assert (panels["regret_distribution"], panels["reward_distribution"]) == (1, 2)


def test_plot_takes_a_width_styles_and_quantiles(bwcro, stored):
    folder = stored(handmade([[[1, 2, 9], [2, 3, 4]]], axes={"gap": [0.1, 0.2]}))
    options = "--format svg --width 3.25 --quantiles 0.1 0.9 --style a.color=#123456 --style a.lw=3"
    status, out, err = bwcro("plot", folder, *options.split())
    assert (status, "over_time" in out, "trial_curves" in err) == (0, False, True)
    svg = (folder / "plots" / "regret_against_gap.svg").read_text("utf-8")
    assert 'width="234pt"' in svg and "stroke: #123456; stroke-width: 3" in svg
    assert "10% to 90% quantiles" in svg


def test_the_statistics_are_commands_too(bwcro, stored, tmp_path):
    folder = stored(two_gaps())

    def lines(command, *options):
        status, out, err = bwcro(command, folder, *options)
        assert (status, err) == (0, "")
        return [" ".join(line.split()) for line in out.splitlines()]

    assert lines("compare")[1] == "a b 0.1 3 -1.00 0.00 -1.00 -1.00 0.250 0.500"
    assert lines("compare", "--versus", "a", "--format", "markdown")[2].startswith("| b | a | 0.1")
    assert lines("table", "--quantiles")[1] == "a 0.1 3 1.10 1.50 2.00 2.50 2.90"
    assert lines("trials", "--half-width", 0.5)[1] == "a 0.1 3 2.00 2.48 18"
    latex = lines("table", "--format", "latex", "--across", "gap", "--correction", "none")
    assert latex[3] == r"policy & gap = 0.1 & gap = 0.2 \\" and "no correction" in latex[0]
    lines("compare", "--csv", tmp_path / "t.csv", "--correction", "bonferroni")
    assert pd.read_csv(tmp_path / "t.csv").p_adjusted.tolist() == [0.5, 1]


def test_table_shows_several_variables_in_every_format(bwcro, stored, tmp_path):
    command = ("table", stored(with_two_own_axes()), "--variable", "labels", "--variable", "reward")
    assert bwcro(*command)[1].split()[:6] == ["gap", "policy", "lead", "mode", "labels", "reward"]
    latex = bwcro(*command, "--format", "latex", "--name", r"lead=$\ell$")[1].splitlines()
    assert latex[3] == r"gap & policy & $\ell$ & mode & labels & reward \\"
    bwcro(*command, "--csv", tmp_path / "t.csv", "--at", "gap=0.1", "--distinct")
    table = pd.read_csv(tmp_path / "t.csv")
    assert (table.reward.tolist(), "regret" in table) == ([8, 2, 7, -10, -20], False)


def test_plot_draws_differences_beside_the_plain_figures(bwcro, stored):
    folder = stored(handmade([[1, 2], [2, 4]], policies=["../a", "b"]))
    status, out, _ = bwcro("plot", folder, "--versus", "../a", "--format", "svg")
    names = ("regret_over_time", "labels_over_time", "regret_distribution")
    paths = [folder / "plots" / f"{name}_versus____a.svg" for name in names]
    assert (status, out.split()) == (0, list(map(str, paths)))
    assert "minus that of ../a" in paths[0].read_text("utf-8")
