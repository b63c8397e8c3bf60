"""The built-in policies. A spec names each by its key in `KINDS`."""

from typing import Any

from bwcro_jax.core import Policy
from bwcro_jax.policies import bayes, learners, yardsticks
from bwcro_jax.policies.bayes import BayesOptimal, VoI, Wald
from bwcro_jax.policies.dmr import DMR
from bwcro_jax.policies.doubling import Doubling
from bwcro_jax.policies.fixed_n import FixedN
from bwcro_jax.policies.learners import Budget, LinearVoI, LinThompson, Logistic, Thompson
from bwcro_jax.policies.linear_dmr import LinearDMR
from bwcro_jax.policies.linucb import LinUCB
from bwcro_jax.policies.mcch import MCCH
from bwcro_jax.policies.ucb import UCB
from bwcro_jax.policies.wiw import OneArmedWiW, PairUntilSeparated, UCBUntilSeparated, WiW
from bwcro_jax.policies.yardsticks import BAMCP, Skyline

KINDS: dict[str, type[Policy[Any]]] = {
    "ucb": UCB,
    "fixed_n": FixedN,
    "wiw": WiW,
    "one_armed_wiw": OneArmedWiW,
    "ucb_until_separated": UCBUntilSeparated,
    "pair_until_separated": PairUntilSeparated,
    "dmr": DMR,
    "mcch": MCCH,
    "linucb": LinUCB,
    "linear_dmr": LinearDMR,
    "doubling": Doubling,
    **bayes.KINDS,
    **learners.KINDS,
    **yardsticks.KINDS,
}

__all__ = [
    "BAMCP",
    "DMR",
    "MCCH",
    "UCB",
    "BayesOptimal",
    "Budget",
    "Doubling",
    "FixedN",
    "LinThompson",
    "LinUCB",
    "LinearDMR",
    "LinearVoI",
    "Logistic",
    "OneArmedWiW",
    "PairUntilSeparated",
    "Skyline",
    "Thompson",
    "UCBUntilSeparated",
    "VoI",
    "Wald",
    "WiW",
]
