import io

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib import colors, pyplot
from matplotlib.figure import Figure
from pytest import approx

from bwcro_jax import InputError, plots
from bwcro_jax.plots.canvas import save_figure
from tests.stats.handmade import AWKWARD, T_2, handmade, replayed, two_gaps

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
    ],
    ids=["over_time", "against", "labels", "regret_split", "winners"],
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
def test_awkward_labels_are_shown_as_typed(draw):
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
        (lambda r: plots.regret_split(replayed()), "a replayed log has no regret"),
        (lambda r: plots.over_time(replayed(), "steps"), "no curve over time; these do: labels"),
    ],
)
def test_refusals_name_the_cause_and_leave_no_figure(call, message):
    with pytest.raises(InputError, match=message):
        call(square())
    assert not pyplot.get_fignums()
