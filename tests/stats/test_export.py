import csv
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from bwcro_jax import InputError, stats
from tests.stats.handmade import AWKWARD, handmade, two_gaps, with_metrics, with_two_own_axes

pytestmark = pytest.mark.filterwarnings("error")
NAN = np.nan
ESCAPED = {
    "[a]_b": r"{[}a]\_b",
    "50% & $1 #2": r"50\% \& \$1 \#2",
    r"\input{x}": r"\textbackslash{}input\{x\}",
    "*~^<|>": r"{*}\textasciitilde{}\textasciicircum{}$<$$|$$>$",
    "ε--greedy": r"$\varepsilon$-{}-greedy",
    "two\nlines": r"'two\textbackslash{}nlines'",
    "-1": "$-$1",
}


def ranked():
    """At the first gap b is close to a, and c is far. At the second, b and c tie exactly."""
    base = np.array([10, 12, 14, 16])
    close, far = base + np.array([2, -1, 2, -1]), base + np.array([9, 10, 10, 11])
    return handmade([[base, far], [close, base], [far, base]], axes={"gap": [0.1, 0.2]})


def test_latex_marks_the_best_and_its_ties():
    note, *lines = stats.to_latex(ranked()).splitlines()
    assert lines == [
        r"\begin{tabular}{lrrr}",
        r"\toprule",
        r"gap & a & b & c \\",
        r"\midrule",
        r"0.1 & \textbf{\boldmath 13.0 $\pm$ 4.1} & \underline{13.5 $\pm$ 3.8} & 23.0 $\pm$ 5.4 \\",
        r"0.2 & 23.0 $\pm$ 5.4 & \textbf{\boldmath 13.0 $\pm$ 4.1} & "
        r"\textbf{\boldmath 13.0 $\pm$ 4.1} \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]
    assert note.startswith("% Mean regret over 4 trials") and "Holm" in note


def test_markdown_can_have_an_axis_across_and_takes_more_reward_as_better():
    assert stats.to_markdown(ranked(), variable="reward", across="gap").splitlines()[:5] == [
        "| policy | gap = 0.1 | gap = 0.2 |",
        "| :--- | ---: | ---: |",
        "| a | **-3.00 ± 4.11** | -13.00 ± 5.36 |",
        "| b | *-3.50 ± 3.79* | **-3.00 ± 4.11** |",
        "| c | -13.00 ± 5.36 | **-3.00 ± 4.11** |",
    ]


def test_a_tie_follows_the_corrected_test():
    # b's p against a is 0.03, which three tests make 0.09.
    results = handmade([[1, 2, 3, 4], [2, 4, 6, 8], [20, 0, 30, 1]])
    assert "| b | *5.00 ± 4.11* |" in stats.to_markdown(results)
    assert "| b | 5.00 ± 4.11 |" in stats.to_markdown(results, correction="none")


def test_a_policy_without_a_value_is_neither_best_nor_tied():
    assert "| a | - |\n| b | **2.00 ± 12.71** |" in stats.to_markdown(
        handmade([[np.nan] * 2, [1, 3]])
    )
    assert stats.to_markdown(with_metrics(), variable="score").startswith("| env | b |")


def awkward():
    return handmade(np.arange(14).reshape(7, 2), policies=list(ESCAPED))


def test_names_are_escaped():
    rows = stats.to_latex(awkward()).splitlines()[5:-2]
    assert [row.rpartition(" & ")[0] for row in rows] == list(ESCAPED.values())
    results = handmade(np.ones((3, 2)), policies=["a|b\\", "_x_ *y* <i>", "fixed_n"])
    rows = stats.to_markdown(results).splitlines()[2:5]
    assert [row.split(" | ")[0] for row in rows] == [
        r"| a\|b\\",
        r"| \_x\_ \*y\* \<i\>",
        "| fixed_n",
    ]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles_whatever_the_names(tmp_path):
    stats.to_latex(awkward(), tmp_path / "means.tex")
    stats.to_latex(stats.compare(awkward()), tmp_path / "tests.tex")
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}"
        r"\begin{document}\input{means}\par\input{tests}\end{document}"
    )
    command = ["pdflatex", "-interaction=batchmode", "-halt-on-error", "paper"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0


def test_a_finished_table_is_typeset_as_it_is_and_no_p_is_rounded_down():
    table = pd.DataFrame({"p_adjusted": [0.0004, 0.0501, 0.05, np.nan], "n": [1, 2, 3, 4000]})
    assert stats.to_latex(table).splitlines()[2:8] == [
        r"p\_adjusted & n \\",
        r"\midrule",
        r"$<$0.001 & 1 \\",
        r"0.051 & 2 \\",
        r"0.050 & 3 \\",
        r"- & 4,000 \\",
    ]
    with pytest.raises(InputError, match="gap: for results only"):
        stats.to_latex(table, gap=0.1)


def test_a_file_is_replaced_only_when_asked(tmp_path):
    (path := tmp_path / "t.md").write_text("mine")
    with pytest.raises(InputError, match="exists"):
        stats.to_markdown(two_gaps(), path)
    assert path.read_text() == "mine"
    assert stats.to_markdown(two_gaps(), path, overwrite=True) == path.read_text("utf-8")


@pytest.mark.parametrize("typeset", [stats.to_latex, stats.to_markdown])
def test_the_best_is_not_marked_until_a_variable_has_a_direction(typeset):
    results = two_gaps().assign(excess=lambda results: results.regret)
    with pytest.raises(InputError, match="is less or more excess better"):
        typeset(results, variable="excess")
    directed = typeset(results, variable="excess", better="less")
    assert directed.replace("excess", "regret") == typeset(results)
    assert "2.0" in typeset(results, variable="excess", policy="a")


def test_the_caption_does_not_count_trials_that_are_masked():
    results = two_gaps()
    assert "over up to 3 trials" in stats.to_markdown(results.where(results.trial < 2))


def test_csv_keeps_formulas_as_text_and_numbers_as_numbers(tmp_path):
    labels = [*AWKWARD, "+1", "-1", "@A1", " =1", "\t1", 'Δ, "x"; y']
    stats.to_csv(handmade([[11, 13]] * 10, policies=labels), path := tmp_path / "new" / "t.csv")
    assert path.read_bytes().startswith(b'\xef\xbb\xbf"policy","trials","regret"')
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file, quoting=csv.QUOTE_NONNUMERIC))
    escaped = ["'=1+1", "$x_$", "_x", "../a", "'+1", "'-1", "'@A1", "' =1", "'\t1", 'Δ, "x"; y']
    assert [row["policy"] for row in rows] == escaped
    assert {row["reward"] for row in rows} == {-2.0}


def test_csv_of_a_paired_table_escapes_every_name(tmp_path):
    results = handmade([[2, 3], [1, 2]], policies=["=a", "=b"])
    stats.to_csv(stats.paired(results, "=a", "=b"), tmp_path / "t.csv")
    table = pd.read_csv(tmp_path / "t.csv")
    assert table.loc[0, ["policy", "versus", "better"]].tolist() == ["'=a", "'=b", "'=b"]


def test_csv_per_trial_holds_the_finished_trials_in_full_precision(tmp_path):
    stats.to_csv(handmade([[1 / 3, NAN, 3]]), tmp_path / "t.csv", per_trial=True)
    table = pd.read_csv(tmp_path / "t.csv")
    assert table.trial.tolist() == [0, 2]
    assert table.regret.tolist() == approx([1 / 3, 3], rel=1e-14)
    assert table.labels.dtype == int


def test_csv_replaces_a_file_only_when_asked(tmp_path):
    (path := tmp_path / "t.csv").write_text("mine")
    with pytest.raises(InputError, match="exists"):
        stats.to_csv(two_gaps(), path)
    with pytest.raises(InputError, match="is a folder"):
        stats.to_csv(two_gaps(), tmp_path, overwrite=True)
    assert path.read_text() == "mine"
    stats.to_csv(two_gaps(), path, overwrite=True, gap=0.2)
    assert pd.read_csv(path).regret.tolist() == [5, 5]


def test_csv_per_trial_has_a_column_for_each_entry_of_an_array(tmp_path):
    stats.to_csv(with_metrics(), tmp_path / "t.csv", per_trial=True)
    table = pd.read_csv(tmp_path / "t.csv")
    assert len(table) == 12
    assert table["pulls[arm=1]"].dropna().tolist() == [9, 8, 7, 7, 5, 3]
    assert table.final_arm.dtype == int


def test_every_setting_of_every_policy_competes_in_its_cell():
    assert stats.to_markdown(with_two_own_axes(), gap=0.1, correction="none").splitlines()[:7] == [
        "| gap | policy | lead | mode | regret |",
        "| :--- | :--- | :--- | :--- | ---: |",
        "| 0.1 | a | 1 | - | **2.00 ± 2.48** |",
        "| 0.1 | a | 2000000 | - | *8.00 ± 2.48* |",  # always worse by 6, but in only three trials
        "| 0.1 | b | - | x | *3.00 ± 2.48* |",
        "| 0.1 | b | - | y | 20.00 ± 2.48 |",
        "| 0.1 | c | - | - | *30.00 ± 2.48* |",
    ]


def test_along_the_axis_across_each_column_is_a_cell():
    table = stats.to_markdown(with_two_own_axes(), gap=0.1, mode="x", across="lead")
    assert table.splitlines()[2:4] == [
        "| 0.1 | a | - | **2.00 ± 2.48** | *8.00 ± 2.48* |",
        "| 0.1 | b | x | *3.00 ± 2.48* | **3.00 ± 2.48** |",
    ]


def test_several_variables_are_each_marked_their_own_way(tmp_path):
    results = ranked().assign(score=lambda results: results.regret)
    options = {"variable": ["regret", "reward", "score"], "gap": 0.1}
    assert stats.to_markdown(results, **options).splitlines()[:3:2] == [
        "| gap | policy | regret | reward | score |",
        "| 0.1 | a | **13.0 ± 4.1** | **-3.00 ± 4.11** | 13.0 ± 4.1 |",
    ]
    last = stats.to_markdown(results, **options, better="more").splitlines()[4]
    assert last == "| 0.1 | c | 23.0 ± 5.4 | -13.00 ± 5.36 | **23.0 ± 5.4** |"
    stats.to_csv(results, path := tmp_path / "t.csv", variable=["score", "labels"])
    assert pd.read_csv(path).columns[3::4].tolist() == ["score", "labels"]


def test_names_may_be_maths_and_an_axis_spans_its_variables():
    names = {"gap": r"$\Delta$", "a": "$a_1$", "regret": "$R_T$", "elsewhere": "x"}
    results = ranked().assign_coords(policy=["a", "$b$", "c"])
    lines = stats.to_latex(results, variable=["regret", "labels"], across="gap", names=names)
    assert lines.splitlines()[3:6] == [
        r"\multicolumn{1}{c}{} & \multicolumn{2}{c}{$\Delta$ = 0.1} & "
        r"\multicolumn{2}{c}{$\Delta$ = 0.2} \\",
        r"\cmidrule(lr){2-3} \cmidrule(lr){4-5}",
        r"policy & $R_T$ & labels & $R_T$ & labels \\",
    ]
    assert [line.split(" & ")[0] for line in lines.splitlines()[7:9]] == ["$a_1$", r"\$b\$"]
    assert r"$a_1$ & \$b\$ & 0.1" in stats.to_latex(stats.compare(results), names=names)
    with pytest.raises(InputError, match="should be text by name"):
        stats.to_latex(results, names=["gap"])
