import tomllib

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import bwcro_jax as bw
from bwcro_jax import tuning
from bwcro_jax.policies import Budget, VoI
from bwcro_jax.tuning.files import policy_text
from bwcro_jax.tuning.scoring import Scorer
from bwcro_jax.tuning.space import Space

SMALL = {"generations": 4, "population": 8, "search_trials": 64}
PRIOR = {"env": "bernoulli_prior", "horizon": 500, "cost": 1}
THRIFT = {"thrift": (0.01, 100)}


class ExploreThenCommit(bw.Policy):
    pairs: int = 1

    def init(self, problem):
        return jnp.zeros(2)

    def step(self, state, key, obs):
        explores = obs.t <= 2 * self.pairs
        return state, jnp.where(explores, obs.t % 2, obs.argmax(state)), explores

    def update(self, state, action, reward):
        return state.at[action].add(reward)

    def committed(self, state, obs):
        return True


def test_from_a_bad_start_it_finds_a_known_optimum():
    """With Gaussian arms the regret of n pairs is n(Δ + 2c) + (T − 2n)·Δ·Φ(−Δ√(n/2))."""
    pairs = np.arange(1, 1001)
    exact = pairs * 0.9 + (2000 - 2 * pairs) * 0.5 * stats.norm.cdf(-0.5 * np.sqrt(pairs / 2))
    keys = {"env": bw.envs.Gaussian(means=[0, 0.5]), "horizon": 2000, "cost": 0.2}
    tuned = bw.tune(ExploreThenCommit(pairs=900), {"pairs": (1, 1000)}, **keys)
    assert exact[tuned.policy.pairs - 1] < 1.02 * exact.min()
    low, high = tuned.gain_interval
    assert low < 1 - exact[tuned.policy.pairs - 1] / exact[899] < high
    assert tuned.improved and "it is better" in str(tuned) and len(tuned.history) == 60


def test_where_the_start_is_the_best_it_claims_no_gain():
    policy = Budget(base=VoI(), max_labels=0)
    keys = {"env": bw.envs.TwoArmed(gap=0.001), "horizon": 500, "cost": 1}
    tuned = bw.tune(policy, {"max_labels": (0, 50), "base.thrift": (0.1, 2)}, **SMALL, **keys)
    assert (tuned.policy, tuned.gain, tuned.improved) == (policy, 0, False)
    assert "that shows no gain" in str(tuned)


class Scorecard(bw.Policy):
    """Plays the arm that a model rates best, and never pays."""

    model: eqx.Module

    def init(self, problem):
        return ()

    def step(self, state, key, obs):
        return state, obs.argmax(jax.vmap(self.model)(obs.contexts)), False

    def update(self, state, action, reward):
        return state


class FirstFeature(bw.envs.Linear):
    def init(self, key, cost, horizon):
        return jnp.eye(self.dim)[0]


def test_it_trains_a_model_which_is_saved_swept_and_given_to_an_agent(tmp_path):
    start = Scorecard(model=eqx.nn.MLP(3, "scalar", 4, 1, key=jax.random.key(0)))
    keys = {"env": FirstFeature(dim=3), "horizon": 20, "cost": 1}
    tuned = bw.tune(start, {"model": 0.5}, generations=30, search_trials=16, **keys)
    assert tuned.gain_interval[0] > 0.9
    tuned.save(path := tmp_path / "model.toml")
    loaded = bw.load_policy(path, like=start)
    assert eqx.tree_equal(loaded.model, tuned.policy.model)
    swept = bw.run(policies=loaded, trials=8, **keys).regret
    assert (swept.values == tuned.results.regret.sel(policy="tuned")[:8].values).all()
    agent = bw.Agent(loaded, bw.Problem(arms=2, dim=3), horizon=None, cost=1)
    assert agent.act([[-1, 0, 0], [1, 0, 0]]).action == 1
    with pytest.raises(bw.InputError, match=r"model: a file cannot hold all of it"):
        bw.load_policy(path)
    wider = Scorecard(model=eqx.nn.MLP(3, "scalar", 5, 1, key=jax.random.key(0)))
    with pytest.raises(bw.InputError, match=r"the shapes \[\(4, 3\)"):
        bw.load_policy(path, like=wider)
    with pytest.raises(bw.InputError, match="it holds a Scorecard, and `like` is a voi"):
        bw.load_policy(path, like="voi")


def test_the_search_never_sees_the_trials_of_the_report(monkeypatch):
    seeds, run = [], tuning.scoring.run_unfinished
    monkeypatch.setattr(
        tuning.scoring, "run_unfinished", lambda x, *y: seeds.append(x.spec.seed) or run(x, *y)
    )
    tuned = bw.tune("voi", THRIFT, **SMALL, **PRIOR, seed=7, trials=50)
    assert len(set(seeds)) == 1 + 4 + 1 and min(abs(seed - 7) for seed in seeds) > 10**9
    swept = bw.run(policies={"tuned": tuned.policy, "start": "voi"}, **PRIOR, seed=7, trials=50)
    assert swept.equals(tuned.results)


def test_each_cell_of_a_grid_counts_by_its_share():
    """Five labels in place of ten save half the regret at any cost."""
    keys = {"env": bw.envs.Bernoulli(means=[0.5, 0.5]), "horizon": 50, "cost": [1, 1000]}
    policy = {"kind": "budget", "base": "ucb", "max_labels": 10}
    tuned = bw.tune(policy, {"max_labels": (5, 20)}, **SMALL, **keys)
    assert (tuned.values, tuned.gain) == ({"max_labels": 5}, 0.5)


def test_a_table_is_read_twice_in_all_and_a_log_is_tuned_for_reward(tmp_path, monkeypatch):
    rows = [f"{'ab'[n % 2]},{n % 2}" for n in range(4000)]
    (log := tmp_path / "log.csv").write_text("\n".join(["action,reward", *rows]))
    reads, load = [], bw.envs.Replay.load
    monkeypatch.setattr(bw.envs.Replay, "load", lambda env: reads.append(1) or load(env))
    env = {"kind": "replay", "path": log, "format": "table"}
    tuned = bw.tune(VoI(thrift=1000), {"thrift": (0.1, 1000)}, **SMALL, **PRIOR | {"env": env})
    assert len(reads) == 2 and tuned.improved and "mean reward" in str(tuned)


@pytest.mark.parametrize("call", [0, 3, 5, "report"])
def test_ctrl_c_returns_the_best_so_far(call, monkeypatch, tmp_path):
    owner, name, at = (tuning, "run", 0) if call == "report" else (Scorer, "losses", call)
    calls, real = iter(range(99)), getattr(owner, name)

    def interrupted(*arguments, **keywords):
        if next(calls) == at:
            raise KeyboardInterrupt
        return real(*arguments, **keywords)

    monkeypatch.setattr(owner, name, interrupted)
    tuned = bw.tune(VoI(thrift=100), THRIFT, **SMALL, **PRIOR, out=tmp_path)
    assert tuned.interrupted and str(tuned).startswith("Stopped after")
    assert tuned.improved == (call != 0)
    assert bw.load_policy(tmp_path / "tuned.toml") == tuned.policy


def test_the_command_writes_a_table_that_a_spec_takes(tmp_path, bwcro):
    problem = 'horizon = 500\ncost = 1\nenv.kind = "bernoulli_prior"\n'
    policies = '[policies.a]\nkind = "ucb"\n[policies.b]\nkind = "doubling"\nbase.kind = "voi"\n'
    (spec := tmp_path / "spec.toml").write_text(problem + policies + "base.thrift = 100")
    command = ["tune", spec, "--over", "base.thrift=0.1:100", "--generations", 3, "--population", 4]
    assert "say which policy to tune: a, b" in bwcro(*command)[2]
    assert "write KEY=LOW:HIGH" in bwcro(*command, "--over", "x=1,2")[2]
    command += ["--policy", "b", "--out", out := tmp_path / "out"]
    status, printed, _ = bwcro(*command)
    assert status == 0 and "it is better" in printed
    spec.write_text(problem + (out / "tuned.toml").read_text())
    stored = bw.load(out).regret.sel(policy="tuned")[:100]
    assert bw.run(spec).regret.sel(policy="tuned").equals(stored)
    spec.write_text(problem + policies)
    assert "holds a sweep" in bwcro(*command)[2]


def test_a_file_keeps_arrays_text_and_what_is_not_finite():
    class Odd(bw.Policy):
        mask: np.ndarray
        note: str = 'a "quoted" \\ ünïcode\nline'
        sizes: tuple = bw.static((1, 2))
        unset: float | None = None

    table = tomllib.loads(policy_text(Odd(mask=np.array([[-np.inf, 1e-9]]))))["policies"]["tuned"]
    assert table.pop("kind").endswith("Odd")
    assert table == {"mask": [[-np.inf, 1e-9]], "note": Odd.note, "sizes": [1, 2]}


def test_a_wide_positive_range_is_searched_on_a_log_scale():
    space = Space(
        VoI(thrift=10.0), {"thrift": (0.01, 100), "log_scale": (-2, 2), "prior_a": (1, 3)}
    )
    assert space.start == pytest.approx([0.75, 0.47, 0.5])
    ends = {"thrift": [1, 100], "log_scale": [0, 2], "prior_a": [2, 3]}
    assert space.values(np.array([[0.5] * 3, [1] * 3])) == ends


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"over": {}}, "over should name the keys"),
        ({"over": {"thrfit": (0, 1)}}, "did you mean 'thrift'"),
        ({"over": {"thrift.x": (0, 1)}}, "unknown key 'x'"),
        ({"over": {"thrift": 0.1}}, r"should be a number's \(low, high\)"),
        ({"over": {"thrift": (2, 1)}}, "low = 2 should be less"),
        ({"over": {"thrift": (-1, 1)}}, "over.thrift: thrift = -1.0: should be at least 0"),
        ({"over": {"rounds_power": (1, 4)}}, "try its values in a sweep"),
        ({"over": {"pilot_labels": (0, 1)}}, "over.pilot_labels"),
        ({"policy": VoI(thrift=[1, 2])}, "only a sweep has grid axes"),
        ({"population": 7}, "should be a multiple of 2"),
        ({"trials": 0}, "trials = 0"),
        ({"keep": "confusion"}, "needs a classification environment"),
        ({"policies": ["voi"]}, "it tunes one policy"),
        ({"horizons": 5}, "did you mean 'horizon'"),
    ],
)
def test_bad_input_is_refused_before_the_search(changes, message, monkeypatch):
    monkeypatch.setattr(Scorer, "losses", lambda *_: pytest.fail("it searched"))
    with pytest.raises(bw.InputError, match=message):
        bw.tune(**{"policy": "voi", "over": THRIFT} | PRIOR | changes)
