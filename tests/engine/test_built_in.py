"""Each built-in policy and environment runs natively, agrees with `xla`, and assembles to PTX."""

import json

import numpy as np
import pytest

import bwcro_jax as bw
from benchmarks.registers import assembled
from bwcro_jax.engine.job import stack_cells
from bwcro_jax.engine.program import obstacle_to_native
from bwcro_jax.spec.cell import single_cell
from tests.engine.samples import CASES
from tests.marks import slow_except

pytestmark = pytest.mark.usefixtures("quick_xla")
KEYS = {"horizon": 100, "cost": 0.02, "keep": "arm_counts"}


def test_the_cases_cover_every_kind():
    used = {type(part) for case in CASES.values() for part in case}
    assert set((bw.policies.KINDS | bw.envs.KINDS).values()) - used == set()


@pytest.mark.parametrize("case", CASES)
def test_the_compiler_has_a_rule_for_all_that_it_does(case):
    policy, env = CASES[case]
    setting = stack_cells([single_cell(policy, env=env, **KEYS).setting], "float32")
    assert obstacle_to_native(setting, "float32", "auto") is None


@pytest.mark.parametrize("case", slow_except(CASES, *CASES.keys() - {"margin", "bamcp"}))
def test_both_engines_give_the_same_trials(case):
    policy, env = CASES[case]
    keys = KEYS | {"horizon": 20} if case == "bamcp" else KEYS  # each of its steps is a search
    native, xla = (
        bw.run(env=env, policies={"it": policy}, trials=48, engine=engine, **keys)
        for engine in ("native", "xla")
    )
    assert [json.loads(x.attrs["engine"])["it"] for x in (native, xla)] == ["native", "xla"]
    assert len(np.unique(xla.reward)) > 1, "the trials must differ, or agreeing shows little"
    # The engines round differently, which now and then settles a near-tie the other way.
    counts = ["pulls_by_arm", "labels_by_arm"]
    same = (native[counts] == xla[counts]).to_dataarray().all(["variable", "arm"]).squeeze()
    assert same.mean() >= 0.9
    close = np.isclose(native.reward, xla.reward, rtol=1e-4, atol=1e-3)
    assert close.mean() >= 0.9


@pytest.mark.parametrize("case", slow_except(CASES, "ucb", "thompson", "linear_dmr"))
def test_it_assembles_for_an_a100_and_an_h100(case):
    policy, env = CASES[case]
    cell = single_cell(policy, env=env, **KEYS)
    for usage in assembled(cell.setting, (80, 90), level=0).values():
        assert 0 < usage.registers <= 255
