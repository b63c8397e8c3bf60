import io
import pickle
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib import colors, pyplot
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from pytest import approx

from bwcro_jax import InputError, load, plots
from bwcro_jax.plots.canvas import save_figure
from tests.stats.handmade import (
    AWKWARD,
    T_1,
    T_2,
    handmade,
    replayed,
    two_gaps,
    with_an_own_axis,
    with_metrics,
    with_trial_curves,
    with_two_own_axes,
)

pytestmark = pytest.mark.filterwarnings("error")
NAN = np.nan


def square(policies=None, regret=None):
    """Each of four policies is clearly best in one cell."""
    regret = 5 - np.eye(4).reshape(4, 2, 2, 1) + [0, 1] if regret is None else regret
    return handmade(regret, axes={"cost": [1.0, 2.0], "gap": [0.1, 0.2]}, policies=policies)


EVERY_PLOT = pytest.mark.parametrize(
    "draw",
    [
        lambda results, **ax: plots.over_time(results, cost=1, gap=0.1, **ax),
        lambda results, **ax: plots.against(results, "gap", cost=1, **ax),
        lambda results, **ax: plots.labels(results, "cost", gap=0.1, **ax),
        lambda results, **ax: plots.regret_split(results, cost=1, gap=0.1, **ax),
        lambda results, **ax: plots.winners(results, "gap", "cost", **ax),
        lambda results, **ax: plots.distribution(results, cost=1, gap=0.1, **ax),
        lambda results, **ax: plots.frontier(results, "cost", gap=0.1, **ax),
    ],
    ids=["over_time", "against", "labels", "regret_split", "winners", "distribution", "frontier"],
)


def band(ax, row, x):
    points = ax.collections[row].get_paths()[0].vertices
    heights = points[points[:, 0] == x, 1]
    return [heights.min(), heights.max()]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def painted(ax):
    """The label of the policy whose stripe is centred on each point of a map."""
    keys = zip(ax.get_legend().legend_handles, legend(ax), strict=True)
    names = {colors.to_hex(k.get_facecolor()): name for k, name in keys if "undec" not in name}
    stripes = zip(ax.collections[0].get_paths(), ax.collections[0].get_facecolor(), strict=True)
    return {tuple(p.vertices[:4].mean(axis=0)): names[colors.to_hex(c)] for p, c in stripes}


def test_over_time_draws_means_and_students_band():
    ax = plots.over_time(two_gaps(), gap=0.1)
    assert [line.get_xydata().tolist() for line in ax.lines] == [
        [[5, 1], [10, 2]],
        [[5, 1.5], [10, 3]],
    ]
    assert band(ax, 1, 10) == approx([3 - T_2 / 3**0.5, 3 + T_2 / 3**0.5], abs=1e-3)
    assert ax.get_title() == "horizon = 10, cost = 0.5, gap = 0.1"


def test_per_step_divides_the_band_too_and_a_repeated_step_is_drawn_once():
    ax = plots.over_time(handmade([[1, 2, 3]], steps=(5, 10, 10)), "reward", per_step=True)
    assert ax.lines[0].get_xydata().tolist() == [[5, 0.8], [10, 0.8]]
    assert band(ax, 0, 5) == approx([0.8 - T_2 / 300**0.5, 0.8 + T_2 / 300**0.5], abs=1e-4)
    assert ax.get_ylabel() == "net reward per step"


def test_against_sorts_its_axis():
    ax = plots.against(two_gaps().assign_coords(gap=[0.4, 0.2]), "gap", policy="a")
    assert ax.lines[0].get_xydata().tolist() == [[0.2, 5], [0.4, 2]]
    assert band(ax, 0, 0.2) == approx([5 - 2 * T_2 / 3**0.5, 5 + 2 * T_2 / 3**0.5], abs=1e-3)


def test_modes_are_points_that_no_line_joins():
    results = two_gaps().rename(gap="pair").assign_coords(pair=["rival", "printed"])
    ax = plots.against(results, "pair")
    assert [text.get_text() for text in ax.get_xticklabels()] == ["rival", "printed"]
    assert ax.lines[1].get_ydata().tolist() == [3, 5]
    assert ax.lines[1].get_linestyle() == "None"


def test_labels_are_drawn_against_an_axis_or_over_time():
    assert plots.labels(two_gaps(), "gap").lines[0].get_ydata().tolist() == [2, 2]
    assert plots.labels(two_gaps(), gap=0.1).lines[0].get_ydata().tolist() == [1, 2]


@pytest.mark.parametrize(
    ("costs", "means", "scales"),
    [
        ([1, 5, 10], [1, 5, 10], ("linear", "linear")),
        ([0.1, 1, 10], [1, 10, 100], ("log", "log")),
        ([0.1, 1, 10], [0, 10, 100], ("log", "linear")),
        ([0, 0.1, 1, 10], [2, 2, 3, 4], ("symlog", "linear")),
    ],
)
def test_scales_follow_the_values_and_hide_none(costs, means, scales):
    results = handmade(np.reshape(means, (1, -1, 1)), axes={"cost": costs})
    ax = plots.against(results, "cost")
    assert (ax.get_xscale(), ax.get_yscale()) == scales
    assert ax.get_xlim()[0] <= costs[0]
    ax = plots.against(results, "cost", log_x=False, log_y=False)
    assert (ax.get_xscale(), ax.get_yscale()) == ("linear", "linear")


def test_the_split_adds_up_to_the_regret():
    ax = plots.regret_split(two_gaps(), gap=0.1)
    assert [(bar.get_x(), bar.get_width()) for bar in ax.patches] == [
        (0, 1),
        (0, 1),
        (1, 1),
        (1, 2),
    ]
    whisker = ax.collections[0].get_segments()[0][:, 0]
    assert whisker == approx([2 - T_2 / 3**0.5, 2 + T_2 / 3**0.5], abs=1e-3)


@pytest.mark.parametrize("variable", ["regret", "reward"])
def test_each_winner_is_in_its_own_cell(variable):
    ax = plots.winners(square(), "gap", "cost", variable)
    assert painted(ax) == {(0, 0): "a", (1, 0): "b", (0, 1): "c", (1, 1): "d"}
    assert not ax.lines


def test_the_map_marks_close_tied_and_unfinished_cells():
    regret = [
        [[[1, 2], [1, 2]], [[1, 2], [1, 2]]],
        [[[2, 3], [2, 3]], [[1, 2], [NAN, NAN]]],
        # At the second gap the runner-up is beaten, and this noisy third is not.
        [[[5, 6], [0, 9]], [[5, 6], [5, 6]]],
    ]
    ax = plots.winners(square(regret=regret), "gap", "cost")
    assert painted(ax) == {(0, 0): "a", (1, 0): "a", (-0.25, 1): "a", (0.25, 1): "b"}
    assert ax.lines[0].get_xydata().tolist() == [[1, 0], [0, 1]]
    assert legend(ax) == ["a", "b", "undecided at 95%", "not finished"]
    assert "91% finished" in ax.get_title()


def test_a_replay_is_drawn_as_reward():
    assert plots.over_time(replayed()).lines[0].get_ydata().tolist() == [2.25, 4.5]


@EVERY_PLOT
def test_a_plot_uses_the_callers_axes_and_changes_no_setting(draw):
    settings, ax = dict(mpl.rcParams), Figure().subplots()
    assert draw(square(), ax=ax) is ax
    assert ax.get_xlabel()
    assert not pyplot.get_fignums()
    assert dict(mpl.rcParams) == settings


@EVERY_PLOT
def test_awkward_names_are_shown_as_typed(draw):
    svg = io.StringIO()
    with mpl.rc_context({"svg.fonttype": "none"}):
        draw(square(AWKWARD), ax=Figure().subplots()).figure.savefig(svg, format="svg")
    for label in AWKWARD:
        assert f">{label}</text>" in svg.getvalue().replace("\N{ZERO WIDTH SPACE}", "")


@EVERY_PLOT
@pytest.mark.parametrize("value", [0, NAN])
def test_one_trial_of_nothing_can_be_drawn(draw, value):
    ax = draw(square(regret=np.full((2, 2, 2, 1), value)), ax=Figure().subplots())
    ax.figure.draw_without_rendering()
    assert np.isfinite([ax.get_xlim(), ax.get_ylim()]).all()


@pytest.mark.parametrize("suffix", ["png", "pdf", "svg"])
def test_the_same_results_give_the_same_bytes(suffix, tmp_path, monkeypatch):
    for name, date in (("first", "0"), ("second", "1000000000")):
        monkeypatch.setenv("SOURCE_DATE_EPOCH", date)
        ax = plots.against(two_gaps(), "gap", ax=Figure().subplots())
        save_figure(ax.figure, tmp_path / f"{name}.{suffix}")
    first, second = (path.read_bytes() for path in tmp_path.iterdir())
    assert first == second


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (plots.over_time, "select one value of cost and of gap, such as cost=1.0, gap=0.1"),
        (lambda r: plots.against(r, "gap"), "select one value of cost"),
        (lambda r: plots.against(r, "gapp"), "did you mean 'gap'"),
        (lambda r: plots.against(r, "horizon"), "horizon has one value"),
        (lambda r: plots.winners(r, "gap", "gap"), "two different axes"),
        (lambda r: plots.winners(r, "gap", "cost", policy="a"), "at least two policies"),
        (lambda r: plots.over_time(two_gaps(), gap=0.1, quantiles=(0.1, 0.9)), "trial_curves"),
        (lambda r: plots.against(two_gaps(), "gap", quantiles=(10, 90)), "a low and a high"),
        (lambda r: plots.against(two_gaps(), "gap", styles={"a": "reed"}), "of 'a': 'reed'"),
        (lambda r: plots.against(two_gaps(), "gap", styles={"a": {"colour": "r"}}), "colour"),
        (lambda r: plots.against(two_gaps(), "gap", styles=["red"]), "should be by name"),
        (lambda r: plots.against(with_an_own_axis(), "gap"), "select one value of lead"),
        (lambda r: plots.against(with_metrics(), "env", "pulls"), "select one value of arm"),
        (lambda r: plots.against(with_metrics(), "env", "score", policy="a"), "no score for a"),
        (lambda r: plots.against(two_gaps(), "gap", versus="z"), "unknown policy 'z'"),
        (lambda r: plots.against(two_gaps(), "gap", versus="a", policy="a"), "a second policy"),
        (lambda r: plots.against(with_metrics(), "env", "score", versus="a"), "no score for a"),
        (lambda r: plots.against(two_gaps(), "gap", names="g"), "should be text by name"),
        (lambda r: plots.frontier(with_two_own_axes()), "select one value of gap"),
        (plots.shared_legend, "needs a Figure"),
        (lambda r: plots.regret_split(replayed()), "a replayed log has no regret"),
        (lambda r: plots.over_time(replayed(), "steps"), "no curve over time; these do: labels"),
    ],
)
def test_refusals_name_the_cause_and_leave_no_figure(call, message):
    with pytest.raises(InputError, match=message):
        call(square())
    assert not pyplot.get_fignums()


def test_an_axis_that_is_another_policys_need_not_be_selected():
    ax = plots.against(with_an_own_axis(), "gap", policy="a")
    assert ax.lines[0].get_ydata().tolist() == [2, 5]
    assert "lead" not in ax.get_title()


def test_quantiles_are_drawn_around_the_median_along_an_axis_and_over_time():
    results = with_trial_curves(handmade([[[0, 1, 2, 3, 100]] * 2], axes={"gap": [0.1, 0.2]}))
    ax = plots.against(results, "gap", quantiles=(0.25, 0.875))
    assert (ax.lines[0].get_ydata().tolist(), band(ax, 0, 0.2)) == ([2, 2], [1, 51.5])
    assert ax.get_legend().get_title().get_text() == "median, and 25% to 87.5% quantiles"
    ax = plots.over_time(results, gap=0.1, quantiles=(0.25, 0.75))
    assert (ax.lines[0].get_ydata().tolist(), band(ax, 0, 5)) == ([1, 2], [0.5, 1.5])
    ax = plots.over_time(results, gap=0.1, quantiles=(0.25, 0.75), per_step=True)
    assert band(ax, 0, 5) == approx([0.1, 0.3])


def test_the_distribution_counts_finished_trials_and_keeps_a_rare_outlier():
    (line,) = plots.distribution(handmade([[3, 1, NAN, 3, 8]])).lines
    assert line.get_xydata().tolist() == [[1, 0], [1, 0.25], [3, 0.75], [8, 1]]
    x, share = plots.distribution(handmade([[*range(1, 20_000), 1e6]])).lines[0].get_data()
    assert (len(x) < 2100, x[-1], share[-1]) == (True, 1e6, 1)
    assert share[1:-1] == approx(x[1:-1] / 20_000)


def test_a_metric_is_drawn_for_the_policies_that_report_it():
    ax = plots.against(with_metrics(), "env", "score")
    assert (legend(ax), ax.lines[0].get_ydata().tolist()) == (["b"], [30, 50])
    ax = plots.against(with_metrics(), "arm", "pulls", env="calm")
    assert ax.lines[0].get_xydata().tolist() == [[0, 2], [1, 8]]


def test_a_map_can_be_told_which_way_is_better():
    results = square().assign(score=lambda results: results.regret)
    assert painted(plots.winners(results, "gap", "cost", "score", better="less"))[0, 0] == "a"
    with pytest.raises(InputError, match="is less or more score better"):
        plots.winners(results, "gap", "cost", "score")


# Each leaves the regrets 1 and 3 of 1, 3 and 8, or the last alone.
SELECTIONS = {
    "isel": (lambda r: r.isel(trial=slice(2)), 2),
    "sel": (lambda r: r.sel(trial=[1, 0]), 2),
    "drop_sel": (lambda r: r.drop_sel(trial=2), 2),
    "where": (lambda r: r.where(r.regret < 5), 2),
    "where_drop": (lambda r: r.where(r.trial < 2, drop=True), 2),
    "one_variable": (lambda r: r.assign(regret=r.regret.where(r.trial < 2)), 2),
    "no_attributes": (lambda r: r.isel(trial=slice(2)).drop_attrs(), 2),
    "one_trial": (lambda r: r.sel(trial=2), 8),
    "resampled": (lambda r: r.isel(trial=[2, 2, 2]), 8),
}


@pytest.mark.parametrize(("select", "mean"), SELECTIONS.values(), ids=SELECTIONS)
def test_a_curve_is_of_the_selected_trials_or_asks_for_their_curves(select, mean):
    results = handmade([[1, 3, 8]])
    with pytest.raises(InputError, match="trial_curves"):
        plots.over_time(select(results))
    ax = plots.over_time(select(with_trial_curves(results)))
    assert ax.lines[0].get_ydata().tolist() == [mean / 2, mean]
    if mean == 2:
        assert band(ax, 0, 10) == approx([2 - T_1, 2 + T_1], rel=1e-4)


def test_a_stored_sweep_knows_how_many_trials_its_curves_are_of():
    results = load(Path(__file__).parents[1] / "sweep" / "released" / "wrapped")
    cell = results.isel(dict.fromkeys(results.labels.dims[1:-1], 0))
    ax = plots.labels(cell.isel(trial=slice(None, None, -1)))
    assert ax.lines[0].get_ydata()[-1] == approx(cell.labels[0].mean())
    # With the same total in every trial, the values alone would not show a selection.
    alike = cell.assign(labels=0 * cell.labels + cell.labels.mean("trial"))
    with pytest.raises(InputError, match="trial_curves"):
        plots.labels(alike.isel(trial=slice(2)))


@EVERY_PLOT
def test_the_users_colour_and_text_reach_every_plot(draw):
    svg, styles = io.StringIO(), {"a": {"c": "#123456", "label": "Ours"}, "elsewhere": "red"}
    with mpl.rc_context({"svg.fonttype": "none"}):
        draw(square(), styles=styles, ax=Figure().subplots()).figure.savefig(svg, format="svg")
    assert "#123456" in svg.getvalue() and ">Ours</text>" in svg.getvalue()


@EVERY_PLOT
@pytest.mark.parametrize("way", ["constrained", "shrunk afterwards", "no layout"])
def test_the_legend_is_whole_and_clear_of_the_plot_in_a_journals_column(draw, way):
    results = square(["ucb", "fixed_n", "ucb_until_separated", "my policy"])
    if way == "shrunk afterwards":
        (ax := draw(results)).figure.set_size_inches(3.25, 2.6)
    else:
        figure = Figure((3.25, 2.6), layout=None if way == "no layout" else way)
        ax = draw(results, ax=figure.subplots())
    ax.figure.draw_without_rendering()
    box, page = ax.get_legend().get_window_extent(), ax.figure.bbox
    assert not box.overlaps(ax.bbox) and not box.overlaps(ax.xaxis.get_tightbbox())
    assert page.contains(*box.p0) and page.contains(*box.p1)
    assert ax.bbox.height > 0.4 * page.height


def test_long_tick_texts_do_not_touch_in_a_journals_column():
    ax = plots.over_time(handmade([[1, 2]], steps=(10, 500_000, 1_000_000)), log_x=False)
    ax.figure.set_size_inches(3.25, 2.6)
    ax.figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in ax.get_xticklabels()]
    assert len(boxes) > 2 and all(box.count_overlaps(boxes) == 1 for box in boxes)


@pytest.mark.parametrize(
    ("suffix", "type_3", "truetype"),
    [("pdf", b"/Subtype /Type3", b"/FontFile2"), ("eps", b"/FontType 3 ", b"/FontType 42 ")],
)
@pytest.mark.slow
def test_the_users_own_savefig_embeds_no_type_3_font(suffix, type_3, truetype):
    def saved(figure):
        figure.savefig(file := io.BytesIO(), format=suffix)
        return file.getvalue()

    figure, other = Figure(), Figure()
    plots.against(two_gaps(), "gap", log_y=True, ax=figure.subfigures(2)[0].subplots())
    for content in (saved(figure), saved(pickle.loads(pickle.dumps(figure)))):
        assert truetype in content and type_3 not in content
    other.suptitle("not ours")
    assert type_3 in saved(other)


def test_a_pdf_of_several_pages_keeps_one_type_of_font_and_says_so():
    figure = plots.against(two_gaps(), "gap").figure
    with pytest.warns(UserWarning, match="Type 3"), PdfPages(io.BytesIO()) as pages:
        pages.savefig(figure)
    with mpl.rc_context({"pdf.fonttype": 42}), PdfPages(file := io.BytesIO()) as pages:
        pages.savefig(figure)
    assert b"/Type3" not in file.getvalue()


def test_versus_draws_paired_differences_and_the_baseline_at_zero():
    ax = plots.against(two_gaps(), "gap", versus="a", policy="b")
    assert [line.get_ydata().tolist() for line in ax.lines] == [[1, 0], [0, 0]]
    assert band(ax, 0, 0.1) == [1, 1]  # though the policies' own intervals overlap
    assert band(ax, 0, 0.2) == approx([-T_2 / 3**0.5, T_2 / 3**0.5], abs=1e-3)
    assert ax.get_ylabel() == "regret\nminus that of a"
    ax = plots.against(two_gaps(), "gap", versus="a", quantiles=(0, 1))
    assert band(ax, 1, 0.2) == [-1, 1]
    ax = plots.distribution(two_gaps(), gap=0.2, versus="a")
    assert ax.lines[1].get_xdata().tolist() == [-1, -1, 0, 1]


def test_versus_gives_a_proportion_its_own_interval():
    hits = [[[True] * 8] * 2] * 2
    results = handmade(np.ones((2, 2, 8)), axes={"gap": [1, 2]}, ended_on_best=hits)
    ax = plots.against(results, "gap", "ended_on_best", versus="a")
    assert band(ax, 0, 1) + band(ax, 1, 1) == approx([0, 0, -0.2772, 0.2772], abs=1e-4)


def test_versus_over_time_has_a_band_only_with_trial_curves():
    ax = plots.over_time(with_trial_curves(two_gaps()), gap=0.2, versus="a")
    assert band(ax, 1, 5) == approx([-T_2 / 12**0.5, T_2 / 12**0.5], abs=1e-3)
    ax = plots.over_time(two_gaps(), gap=0.1, versus="a")
    assert ax.lines[1].get_ydata().tolist() == [0.5, 1]
    assert not any(area.get_paths() for area in ax.collections)
    assert "no paired interval" in ax.get_legend().get_title().get_text()


def test_the_frontier_joins_each_policys_settings_along_its_own_axis():
    ax = plots.frontier(with_two_own_axes(), gap=0.1)
    points = [line.get_xydata().tolist() for line in ax.lines]
    assert points == [[[2, 1], [8, 4]], [[3, 1.5], [20, 10]], [[30, 15]]]
    across, up = (whisker.get_segments()[0] for whisker in ax.collections[-2:])
    assert across[:, 0] == approx([30 - T_2 / 3**0.5, 30 + T_2 / 3**0.5], abs=1e-3)
    assert up[:, 1] == approx([15 - T_2 / 12**0.5, 15 + T_2 / 12**0.5], abs=1e-3)
    ends = [text.get_text() for text in ax.texts]
    assert ends == ["lead = 1", "lead = 2,000,000", "mode = x", "mode = y"]


def test_a_policy_with_two_axes_has_several_lines_and_one_key():
    ax = plots.frontier(with_two_own_axes(), "gap", "regret", policy=["a", "c"])
    assert [line.get_ydata().tolist() for line in ax.lines] == [[2, 12], [8, 18], [30, 40]]
    assert legend(ax) == ["a", "c"]


def test_names_may_be_maths():
    names = {"gap": "$g$", "cost": "$c$", "regret": "$R$", "a": "$a_1$"}
    ax = plots.against(two_gaps(), "gap", names=names)
    assert (ax.get_xlabel(), ax.get_ylabel(), legend(ax)) == ("$g$", "$R$", ["$a_1$", "b"])
    assert "$c$ = 0.5" in ax.get_title()


@pytest.mark.parametrize("layout", [None, "tight", "constrained"])
def test_panels_can_share_one_legend(layout):
    left, right = (figure := Figure((6.5, 2.6), layout=layout)).subplots(1, 2)
    plots.against(two_gaps(), "gap", policy="a", ax=left).axhline(3, label="bound")
    plots.regret_split(two_gaps(), gap=0.1, ax=right)
    plots.shared_legend(figure)
    shared = plots.shared_legend(figure)
    assert (left.get_legend(), right.get_legend(), figure.legends) == (None, None, [shared])
    texts = [text.get_text() for text in shared.get_texts()]
    assert texts == ["cost of labels", "wrong actions", "a", "bound"]
    figure.draw_without_rendering()
    assert (
        0 < shared.get_window_extent().y0 < shared.get_window_extent().y1 < left.get_tightbbox().y0
    )
