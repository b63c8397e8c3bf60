"""Being told what is wrong with a policy."""

import jax.numpy as jnp
import numpy as np
import pytest

import bwcro_jax as bw
from tests.own_parts import EpsilonGreedy, Switching


def variant(**methods):
    return type("Variant", (EpsilonGreedy,), methods)()


@pytest.mark.parametrize(
    "policy", [EpsilonGreedy(), bw.policies.Doubling(base=bw.policies.DMR()), "one_armed_wiw"]
)
def test_a_sound_policy_has_no_faults(policy):
    assert bw.check_policy(policy) == []


class WithText(EpsilonGreedy):
    schedule: object = "linear"


FAULTY = {
    "must define step": type("Bare", (bw.Policy,), {"init": lambda self, problem: ()})(),
    "three values": variant(step=lambda self, state, key, obs: (0, True)),
    "traced value in an `if`": variant(
        step=lambda self, state, key, obs: (state, 0 if obs.t < 5 else 1, True)
    ),
    "one bool as its label, not float32": variant(
        step=lambda self, state, key, obs: (state, 0, obs.cost)
    ),
    "one integer as its action, not int32[3]": variant(
        step=lambda self, state, key, obs: (state, obs.priority, True)
    ),
    "`update` turns state['count'] from float32[3] into float32[]": variant(
        update=lambda self, state, action, reward: state | {"count": reward}
    ),
    "`update` returns the state None": variant(update=lambda self, state, action, reward: None),
    "`update` raised KeyError": variant(update=lambda self, state, action, reward: state["typo"]),
    "cannot be traced": WithText(),
    "step 3 plays arm 3, but the arms are 0 to 2": variant(
        step=lambda self, state, key, obs: (state, obs.t, True)
    ),
    "state['total'] holds NaN after step 1": variant(
        step=lambda self, state, key, obs: (
            state | {"total": state["total"] / state["count"]},
            obs.priority[0],
            True,
        )
    ),
    "not pure": variant(
        step=lambda self, state, key, obs: (state, obs.priority[0], bool(np.random.rand() < 2))
    ),
    "`committed` is true on step": variant(committed=lambda self, state, obs: True),
    "always plays arm 0": variant(
        step=lambda self, state, key, obs: (state, jnp.argmax(state["total"]), True)
    ),
}


@pytest.mark.parametrize("fault", FAULTY)
def test_check_policy_names_the_fault(fault):
    (found,) = bw.check_policy(FAULTY[fault])
    assert fault in found


def test_a_trace_takes_one_cell():
    with pytest.raises(bw.InputError, match="cost is a list"):
        bw.trace("ucb", Switching(), horizon=5, cost=[1, 2])
