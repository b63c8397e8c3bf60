import pytest

import bwcro_jax as bw

SPEC = """trials = 5
horizon = 50
cost = 2
env = {kind = "two_armed", gap = 0.0}
policies.always.kind = "ucb"
"""


@pytest.fixture
def spec(tmp_path):
    (tmp_path / "spec.toml").write_text(SPEC)
    return tmp_path / "spec.toml"


def test_a_sweep_prints_a_table_and_stores_the_result(bwcro, spec, tmp_path):
    status, output, _ = bwcro("sweep", spec, "--out", tmp_path / "out", "--trials", 7)
    assert status == 0
    assert "always" in output
    assert "100" in output
    assert bw.load(tmp_path / "out").regret.values.tolist() == [[100] * 7]


def test_an_existing_result_is_replaced_only_on_request(bwcro, spec, tmp_path):
    arguments = ("sweep", spec, "--out", tmp_path / "out", "--quiet")
    assert bwcro(*arguments) == (0, "", "")
    spec.write_text(SPEC.replace("cost = 2", "cost = 3"))
    status, _, errors = bwcro(*arguments)
    assert (status, bw.load(tmp_path / "out").cost) == (2, 2)
    assert "cost was 2.0 and is now 3.0" in errors
    assert bwcro(*arguments, "--overwrite")[0] == 0
    assert bw.load(tmp_path / "out").cost == 3


def test_bad_input_is_one_line(bwcro, spec, tmp_path):
    spec.write_text(SPEC.replace("ucb", "ubc"))
    expected = "error: policies.always: unknown policy kind 'ubc'; did you mean 'ucb'?\n"
    assert bwcro("sweep", spec, "--out", tmp_path / "out") == (2, "", expected)
    assert "cannot read" in bwcro("sweep", tmp_path / "absent.toml", "--out", tmp_path)[2]


def test_the_engine_is_checked_and_is_no_part_of_a_sweeps_identity(bwcro, spec, tmp_path):
    arguments = ("sweep", spec, "--out", tmp_path / "out", "--quiet")
    assert "unknown engine 'xl'" in bwcro(*arguments, "--engine", "xl")[2]
    assert bwcro(*arguments, "--engine", "xla") == (0, "", "")
    assert bwcro(*arguments, "--trials", 6) == (0, "", "")


def test_an_output_that_cannot_be_written_is_one_line(bwcro, spec):
    assert "is a file" in bwcro("sweep", spec, "--out", spec)[2]
    status, _, errors = bwcro("sweep", spec, "--out", spec / "inside")
    assert status == 1
    assert errors.startswith("error: ")
    assert "inside" in errors


def test_an_axis_called_mean_can_be_tabled_and_plotted(bwcro, spec, tmp_path):
    env = 'kind = "one_armed", mean = [0.2, 0.8]'
    spec.write_text(SPEC.replace('kind = "two_armed", gap = 0.0', env) + 'policies.b.kind = "wiw"')
    assert bwcro("sweep", spec, "--out", tmp_path / "out")[0] == 0
    assert "0.8" in bwcro("table", tmp_path / "out", "--versus", "b")[1]
    assert bwcro("plot", tmp_path / "out")[0] == 0
