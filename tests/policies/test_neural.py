"""Policies that hold an equinox or flax model and an optax optimiser, as users write them."""

import copy
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import bwcro_jax as bw
from tests.marks import slow_except

eqx = pytest.importorskip("equinox")
linen = pytest.importorskip("flax.linen")
nnx = pytest.importorskip("flax.nnx")

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

DIM = 3
ENV = bw.envs.Linear(dim=DIM)
KEYS = {"horizon": 150, "cost": 0.0}
ADAM = optax.adam(0.02)


class Neural(bw.Policy):
    """Plays the best prediction, and takes a gradient step on each label."""

    rate: float = 0.02

    @property
    def optimiser(self):
        schedule = optax.cosine_decay_schedule(self.rate, 1000)
        return optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(schedule))

    def predict(self, model, context):
        return model(context)

    def init(self, problem):
        model = self.first(problem.key)
        return model, self.optimiser.init(eqx.filter(model, eqx.is_array))

    def greedy(self, state, obs):
        return obs.argmax(jax.vmap(lambda x: self.predict(state[0], x))(obs.contexts))

    def step(self, state, key, obs):
        return state, self.greedy(state, obs), True

    def learn(self, state, feedback):
        def loss(model):
            return (self.predict(model, feedback.context) - feedback.reward) ** 2

        model, moments = state
        slopes, arrays = eqx.filter_grad(loss)(model), eqx.filter(model, eqx.is_array)
        updates, moments = self.optimiser.update(slopes, moments, arrays)
        return eqx.apply_updates(model, updates), moments

    def metrics(self, state):
        return {"probe": self.predict(state[0], jnp.ones(DIM))}


def mlp(key):
    return eqx.nn.MLP(DIM, "scalar", 8, 1, activation=lambda x: jnp.maximum(x, 0.1 * x), key=key)


class EquinoxState(Neural):
    def first(self, key):
        return mlp(key)


class ModelField(Neural):
    model: Any

    def first(self, key):
        return self.model


class LinenNet(linen.Module):
    initialiser: Any = linen.initializers.lecun_normal()

    @linen.compact
    def __call__(self, x):
        return linen.Dense(1)(linen.relu(linen.Dense(8, kernel_init=self.initialiser)(x)))[0]


class Linen(Neural):
    model: linen.Module
    optimiser: optax.GradientTransformation = ADAM

    def first(self, key):
        return self.model.init(key, jnp.zeros(DIM))

    def predict(self, parameters, context):
        return self.model.apply(parameters, context)


class StaticLinen(Linen):
    model: linen.Module = bw.static()


class NnxNet(nnx.Module):
    def __init__(self, rngs):
        self.hidden, self.last = nnx.Linear(DIM, 8, rngs=rngs), nnx.Linear(8, 1, rngs=rngs)

    def __call__(self, x):
        return self.last(nnx.relu(self.hidden(x)))[0]


class NnxSplit(Neural):
    optimiser = ADAM

    def first(self, key):
        return nnx.split(NnxNet(nnx.Rngs(key)))

    def predict(self, parts, context):
        return nnx.merge(*parts)(context)


POLICIES = {
    "equinox in the state": EquinoxState,
    "equinox as a field": lambda: ModelField(model=mlp(jax.random.key(0))),
    "linen": lambda: Linen(model=LinenNet()),
    "linen, orthogonal": lambda: StaticLinen(model=LinenNet(linen.initializers.orthogonal())),
    "nnx, split": NnxSplit,
    "nnx as a field": lambda: ModelField(model=NnxNet(nnx.Rngs(0))),
    "under wrappers": lambda: bw.policies.Doubling(
        base=bw.policies.Budget(base=EquinoxState(), max_labels=100)
    ),
}


def swept(policy, **keys):
    return bw.run(env=ENV, policies={"mine": policy}, **KEYS, **keys).squeeze("policy")


def test_it_learns_at_a_swept_rate():
    regret = swept(EquinoxState(rate=[0.0, 0.02]), trials=32, engine="native").regret.mean("trial")
    assert regret.sel(rate=0.02) < 0.5 * regret.sel(rate=0.0)


@pytest.mark.parametrize("name", slow_except(POLICIES, "linen"))
def test_the_engines_agree_and_a_folder_resumes(name, tmp_path):
    swept(POLICIES[name](), trials=2, engine="native", out=tmp_path)
    native = swept(POLICIES[name](), trials=4, engine="native", out=tmp_path)
    xla = swept(POLICIES[name](), trials=4, engine="xla")
    np.testing.assert_allclose(native.probe, xla.probe, atol=1e-3)
    np.testing.assert_allclose(native.regret, xla.regret, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", POLICIES)
def test_a_rollout_is_the_same_under_either_vmap(name):
    policy, keys = POLICIES[name](), jax.random.split(jax.random.key(0), 3)

    def regret(policy, key):
        return bw.rollout(policy, ENV, key, **KEYS).regret

    native, plain = (jax.jit(vmap(regret, (None, 0)))(policy, keys) for vmap in (bw.vmap, jax.vmap))
    np.testing.assert_allclose(native, plain, atol=1e-3)
    assert bw.check_policy(policy, ENV) == []


@pytest.mark.parametrize("name", slow_except(POLICIES, "equinox as a field"))
def test_an_agent_goes_on_from_its_file(name, tmp_path):
    agent = bw.Agent(POLICIES[name](), ENV, **KEYS, engine="native")
    contexts = np.random.default_rng(0).normal(size=(40, ENV.problem().arms, DIM))

    def play(agent, items):
        for item in items:
            agent.learn(item[agent.act(item).action, 0])
        return jax.tree.leaves(agent.state)

    play(agent, contexts[:20])
    agent.save(tmp_path / "agent")
    others = bw.Agent.load(tmp_path / "agent", POLICIES[name]()), copy.copy(agent)
    expected = play(agent, contexts[20:])
    for other in others:
        np.testing.assert_equal(play(other, contexts[20:]), expected)


@pytest.mark.slow
def test_a_trained_model_can_be_called():
    def trained(key):
        return bw.rollout(EquinoxState(), ENV, key, **KEYS).state[0]

    model = jax.jit(trained)(jax.random.key(0))
    expected = swept(EquinoxState(), trials=2).probe[0]
    np.testing.assert_allclose(model(jnp.ones(DIM)), expected, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "policy_of",
    [
        lambda number: ModelField(model=mlp(jax.random.key(number))),
        lambda number: Linen(model=LinenNet(), optimiser=optax.sgd(0.01 * number)),
    ],
    ids=["weights", "optimiser"],
)
def test_a_folder_refuses_another_model_or_optimiser(policy_of, tmp_path):
    swept(policy_of(1), trials=2, out=tmp_path)
    with pytest.raises(bw.InputError, match="holds a different sweep"):
        swept(policy_of(2), trials=4, out=tmp_path)
