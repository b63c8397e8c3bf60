"""`bw.Each`: axes of whole values, and axes that move together."""

import json

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bwcro_jax as bw
from bwcro_jax.compiler import cpu
from bwcro_jax.policies import VoI
from bwcro_jax.sweep.tasks import Task

KEYS = {"env": bw.envs.Bernoulli(means=[0.25, 0.75]), "horizon": 40, "cost": 1, "trials": 3}


class Scripted(bw.Policy):
    """Plays the arm with the largest score, and labels the first `paid` steps."""

    script: dict

    def init(self, problem):
        return ()

    def step(self, state, key, obs):
        return state, jnp.argmax(self.script["scores"][:2]), obs.t <= self.script["paid"]

    def update(self, state, action, reward):
        return state


def script(arm, paid, size=2):
    return {"scores": np.eye(size, dtype=np.float32)[arm], "paid": np.int32(paid)}


def scripted(*pairs, name=None, **keys):
    policy = Scripted(script=bw.Each([script(*pair) for pair in pairs], name))
    return bw.run(policies=policy, **KEYS | keys)


def by_cell(results, variable="regret"):
    return results[variable].squeeze("policy").mean("trial").values.tolist()


@pytest.fixture
def lanes_run(monkeypatch):
    """The trials of each task, as it runs."""
    lanes, run = [], Task.run
    monkeypatch.setattr(Task, "run", lambda task, *x: lanes.append(task.job.lanes) or run(task, *x))
    return lanes


@pytest.mark.parametrize("engine", ["native", "xla"])
def test_pytrees_share_one_batch(engine, lanes_run):
    results = scripted((0, 3), (1, 5), (1, 0), engine=engine, workers=1)
    assert by_cell(results) == [20 + 3, 5, 0]
    assert (results.script.values.tolist(), lanes_run) == ([0, 1, 2], [9])


def test_another_population_compiles_nothing(monkeypatch):
    scripted((0, 3), (1, 5))
    monkeypatch.setattr(cpu, "load", lambda *_: pytest.fail("it compiled"))
    assert by_cell(scripted((1, 1), (0, 2), (0, 3), (1, 4), (1, 4))) == [1, 22, 23, 4, 4]


@pytest.mark.parametrize("sizes", [(2, 3), (5000, 5000)], ids=["unlike", "large"])
def test_entries_that_cannot_share_a_batch_have_their_own(sizes, lanes_run):
    assert by_cell(scripted((0, 3, sizes[0]), (1, 5, sizes[1]))) == [23, 5]
    assert lanes_run == [3, 3]


@pytest.mark.parametrize("trials", [3, 64], ids=["a copy for each lane", "for each tile"])
def test_a_network_has_the_trials_that_it_has_alone(trials):
    class Network(Scripted):
        def step(self, state, key, obs):
            return state, obs.argmax(jax.vmap(self.script)(obs.contexts)), False

    models = [eqx.nn.MLP(5, "scalar", 4, 1, key=jax.random.key(seed)) for seed in range(3)]
    keys = KEYS | {"env": "linear", "trials": trials}
    together = bw.run(policies=Network(script=bw.Each(models)), **keys).regret
    alone = bw.run(policies=Network(script=models[2]), **keys).regret
    assert together.isel(script=2, drop=True).equals(alone)
    assert together.std("script").all()


def test_random_triples_are_as_many_cells_with_their_values_as_coordinates():
    columns = np.random.default_rng(0).uniform(0.2, 2, (3, 200))
    keys = ("thrift", "z_decay", "leader_weight")
    policy = VoI(**{key: bw.Each(x, "setting") for key, x in zip(keys, columns, strict=True)})
    results = bw.run(policies=policy, **KEYS | {"cost": 0.05})
    assert dict(results.regret.sizes) == {"policy": 1, "setting": 200, "trial": 3}
    one = results.isel(setting=117)
    assert [one[key] for key in keys] == columns[:, 117].tolist()
    alone = bw.run(policies=VoI(**{key: float(one[key]) for key in keys}), **KEYS | {"cost": 0.05})
    assert (alone.regret == one.regret).all() and results.regret.std("setting").all()


def test_a_spec_file_pairs_horizons_costs_and_means(tmp_path, bwcro):
    (spec := tmp_path / "spec.toml").write_text("""
        trials = 2
        horizon = { each = [10, 30, 30], name = "problem" }
        cost = { each = [1, 2, 4], name = "problem" }
        env.kind = "bernoulli"
        env.means = { each = [[0.5, 0.5], [0.1, 0.1], [1, 1, 1]], name = "problem" }
        policies.ucb = { kind = "ucb", delta = [0.1, 0.2] }
        policies.wiw = { kind = "wiw" }
    """)
    assert bwcro("sweep", spec, "--out", tmp_path / "out")[0] == 0
    results = bw.load(tmp_path / "out")
    ucb = results.sel(policy="ucb", delta=0.1)
    assert ucb.regret.mean("trial").values.tolist() == [10, 60, 120]
    assert (ucb.step.max("point") == ucb.horizon).all() and ucb.cost.dims == ("problem",)
    assert json.loads(results.attrs["axes"]) == {"ucb": ["problem", "delta"], "wiw": ["problem"]}
    table = bw.stats.summary(results, per_step=True, distinct=True)
    assert (len(table), table.regret["ucb"].tolist()) == (9, [1, 1, 2, 2, 4, 4])
    assert bwcro("plot", tmp_path / "out", "--at", "problem=1", "--at", "delta=0.1")[0] == 0


def test_policies_share_a_population_that_both_list():
    scripts = bw.Each([script(0, 3), script(1, 5)])
    results = bw.run(policies={name: Scripted(script=scripts) for name in "ab"}, **KEYS)
    assert results.regret.dims == ("policy", "script", "trial")


@pytest.mark.parametrize("name", [None, "member"])
def test_a_stored_population_grows_in_any_order(name, tmp_path, lanes_run):
    scripted((0, 3), (1, 5), (1, 5), name=name, out=tmp_path)
    grown = scripted((1, 5), (1, 7), (0, 3), (1, 5), name=name, out=tmp_path)
    assert (by_cell(grown), sum(lanes_run)) == ([5, 7, 23, 5], 9 + 3)
    reordered = scripted((0, 3), (1, 5), (1, 5), (1, 7), name=name, out=tmp_path)
    assert (by_cell(reordered), sum(lanes_run)) == ([23, 5, 5, 7], 9 + 3)
    assert bw.load(tmp_path).identical(reordered)
    with pytest.raises(bw.InputError, match=r"policies\.Scripted\.script was"):
        scripted((0, 3), (1, 5), (1, 5), (1, 8), name=name, out=tmp_path)


def test_keys_that_move_together_grow_by_rows(tmp_path, lanes_run):
    def run(a, b, name="prior"):
        each = [bw.Each(x, name) if isinstance(x, list) else x for x in (a, b)]
        return bw.run(policies=VoI(prior_a=each[0], prior_b=each[1]), **KEYS, out=tmp_path)

    run(1, 2)
    run([3, 1], [2, 2])
    assert run([1, 1, 3], [4, 2, 2], "other").prior_b.values.tolist() == [4, 2, 2]
    assert lanes_run == [3, 3, 3]
    with pytest.raises(bw.InputError, match="the entries along prior are paired otherwise"):
        run([1, 1, 3], [2, 2, 4])
    with pytest.raises(bw.InputError, match="holds a different sweep"):
        run([1, 3], [2, 4], name=None)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (VoI(thrift=bw.Each([])), "needs at least one value"),
        (VoI(thrift=bw.Each([1, 1])), "lists 1.0 twice"),
        (VoI(thrift=bw.Each([1, -1], "x")), "thrift = -1: should be at least 0"),
        (VoI(thrift=bw.Each({"a": 1})), "takes a list of entries, not a dict"),
        (VoI(thrift=bw.Each(iter([1]))), "takes a list of entries"),
        (VoI(thrift=bw.Each([1], "two words")), "should be one word"),
        (VoI(thrift=bw.Each([1], "trial")), "another use for the name 'trial'"),
        (VoI(thrift=bw.Each([1], "x"), z_decay=bw.Each([1, 2], "x")), "z_decay has 2, but they"),
        (Scripted(script=bw.Each([{"a": "text"}])), "script holds a str"),
        (bw.Each([VoI()]), "give policies or environments by name"),
        (bw.policies.Doubling(base=bw.Each([VoI()])), "base: Each goes in a field"),
    ],
)
def test_bad_axes_are_refused(policy, message):
    with pytest.raises(bw.InputError, match=message):
        bw.run(policies=policy, **KEYS)


def test_only_a_sweep_takes_one():
    with pytest.raises(bw.InputError, match="only a sweep has grid axes"):
        bw.Agent(VoI(thrift=bw.Each([1, 2])), bw.Problem(arms=2), horizon=9, cost=1)
