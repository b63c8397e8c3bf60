"""A folder goes on for the same program, and refuses another. tests/test_edits.py has more."""

import dataclasses
import json
import warnings

import jax
import numpy as np
import pytest
import xarray as xr

import bwcro_jax as bw
from tests.own_parts import FixedArm, Switching

SPEC = {"env": bw.envs.TwoArmed(gap=0.1), "horizon": 9, "cost": 1, "trials": 2}
pytestmark = pytest.mark.filterwarnings("error")


def paying(step, **names):
    names |= {"FixedArm": FixedArm, "jax": jax, "np": np, "__name__": "__main__"}
    exec(f"class Mine(FixedArm):\n def step(self, state, key, obs):\n  {step}", names)
    return names["Mine"]


def test_other_text_for_the_same_program_extends_a_folder(tmp_path, ran):
    bw.run(SPEC, policies=paying("return state, 0, obs.t <= 4")(), out=tmp_path)
    reworded = paying("last = N + 1; return state, 0, obs.t <= last", N=3)
    grown = bw.run(SPEC, policies=reworded(), trials=3, out=tmp_path)
    assert [job.trials for job in ran] == [range(2), range(2, 3)]
    assert (grown.labels == 4).all()


def test_a_users_grid_grows_in_every_way(tmp_path, ran):
    policy = paying("return state, self.arm, obs.t <= 4")
    bw.run(SPEC, env=Switching(at=3), policies=policy(arm=1), labels={"delay": 0}, out=tmp_path)
    spec = SPEC | {
        "env": {"early": Switching(at=[1, 3])},
        "policies": {"ucb": "ucb", "Mine": policy(arm=[0, 1])},
        "labels": {"delay": [20, 0]},
        "horizon": [30, 9],
    }
    del ran[:]
    grown = bw.run(spec, out=tmp_path)
    assert sum(job.lanes for job in ran) == 2 * (3 * 8 - 1)
    xr.testing.assert_identical(grown, bw.run(spec))


def test_stored_trials_go_to_the_environment_that_has_their_program(tmp_path):
    def switching(at):
        class Mine(Switching):
            def round(self, instance, t, noise):
                return super().round(instance, t + 10 - at, noise)

        return Mine()

    spec = SPEC | {"policies": FixedArm(), "out": tmp_path}
    bw.run(**spec | {"env": switching(5)})
    named = {"env": {"sooner": switching(2), "stored": switching(5)}}
    for trials in (2, 3):
        results = bw.run(**spec | named | {"trials": trials})
        assert results.regret.values.ravel().tolist() == [7] * trials + [4] * trials


def test_a_value_that_the_spec_cannot_spell_is_compared(tmp_path):
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Weights:
        inner: object

    class Weighted(FixedArm):
        weights: Weights

        def step(self, state, key, obs):
            return state, 0, obs.t <= self.weights.inner.inner

    def policy(steps):
        return Weighted(weights=Weights(Weights(np.float32(steps))))

    bw.run(SPEC, policies=policy(2), out=tmp_path)
    with pytest.raises(bw.InputError, match=r"policies\.Weighted runs another program"):
        bw.run(SPEC, policies=policy(3), out=tmp_path)


def test_the_text_of_a_callback_is_compared_too(tmp_path):
    step = "return state, 0, jax.pure_callback(lambda t: np.less_equal(t, N), obs.t > 0, obs.t)"
    keys = SPEC | {"engine": "xla", "out": tmp_path, "trials": 1}
    assert bw.run(policies=paying(step, N=2)(), **keys).labels == 2
    assert bw.run(policies=paying(step, N=2)(), **keys).labels == 2
    with pytest.raises(bw.InputError, match=r"`N`, which policies\.Mine uses, has changed"):
        bw.run(policies=paying(step, N=3)(), **keys)


def test_under_another_version_the_text_decides_with_a_warning(tmp_path):
    def as_if_from_another_jax(digest=None):
        manifest = json.loads((tmp_path / "sweep.json").read_text())
        record = manifest["fingerprints"]
        record["traced_by"] = "JAX 0.9"
        record["blocks"][0][0][1] = digest or record["blocks"][0][0][1]
        (tmp_path / "sweep.json").write_text(json.dumps(manifest))

    def run(steps, trials):
        policy = paying("return state, 0, obs.t <= N", N=steps)()
        return bw.run(SPEC, policies=policy, trials=trials, out=tmp_path)

    run(4, trials=1)
    as_if_from_another_jax()
    run(4, trials=2)
    as_if_from_another_jax("another jaxpr")
    with pytest.raises(bw.InputError, match="`N`"):
        run(5, trials=3)
    with pytest.warns(UserWarning, match="only the text of the code") as seen:
        run(4, trials=3)
    assert seen[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        assert (run(4, trials=4).labels == 4).all()
