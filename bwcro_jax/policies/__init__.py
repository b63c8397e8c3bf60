"""The built-in policies. A spec names each by its key in `KINDS`."""

from typing import Any

from bwcro_jax.core import Policy
from bwcro_jax.policies.classifiers.logistic_voi import LogisticVoI
from bwcro_jax.policies.classifiers.margin import Margin
from bwcro_jax.policies.k_armed.anytime_voi import AnytimeVoI
from bwcro_jax.policies.k_armed.bamcp import BAMCP
from bwcro_jax.policies.k_armed.bayes_optimal import BayesOptimal
from bwcro_jax.policies.k_armed.dmr import DMR
from bwcro_jax.policies.k_armed.forgetting_voi import ForgettingVoI
from bwcro_jax.policies.k_armed.mcch import MCCH
from bwcro_jax.policies.k_armed.paired_voi import PairedVoI
from bwcro_jax.policies.k_armed.sliding_window_ucb import SlidingWindowUCB
from bwcro_jax.policies.k_armed.successive_halving import SuccessiveHalving
from bwcro_jax.policies.k_armed.thompson import Thompson
from bwcro_jax.policies.k_armed.ucb import UCB
from bwcro_jax.policies.k_armed.voi import VoI
from bwcro_jax.policies.k_armed.wald import Wald
from bwcro_jax.policies.k_armed.wiw import OneArmedWiW, PairUntilSeparated, UCBUntilSeparated, WiW
from bwcro_jax.policies.linear.lin_thompson import LinThompson
from bwcro_jax.policies.linear.linear_dmr import LinearDMR
from bwcro_jax.policies.linear.linear_voi import LinearVoI
from bwcro_jax.policies.linear.linucb import LinUCB
from bwcro_jax.policies.linear.logistic import Logistic
from bwcro_jax.policies.linear.skyline import Skyline
from bwcro_jax.policies.numerics.beta import beta_draws
from bwcro_jax.policies.wrappers.budget import Budget
from bwcro_jax.policies.wrappers.doubling import Doubling
from bwcro_jax.policies.wrappers.fixed_n import FixedN
from bwcro_jax.policies.wrappers.fixed_rate import FixedRate

KINDS: dict[str, type[Policy[Any]]] = {
    "ucb": UCB,
    "wiw": WiW,
    "one_armed_wiw": OneArmedWiW,
    "ucb_until_separated": UCBUntilSeparated,
    "pair_until_separated": PairUntilSeparated,
    "dmr": DMR,
    "mcch": MCCH,
    "thompson": Thompson,
    "voi": VoI,
    "anytime_voi": AnytimeVoI,
    "bayes_optimal": BayesOptimal,
    "wald": Wald,
    "bamcp": BAMCP,
    "paired_voi": PairedVoI,
    "successive_halving": SuccessiveHalving,
    "forgetting_voi": ForgettingVoI,
    "sliding_window_ucb": SlidingWindowUCB,
    "linucb": LinUCB,
    "linear_dmr": LinearDMR,
    "lin_thompson": LinThompson,
    "linear_voi": LinearVoI,
    "logistic": Logistic,
    "skyline": Skyline,
    "margin": Margin,
    "logistic_voi": LogisticVoI,
    "fixed_n": FixedN,
    "fixed_rate": FixedRate,
    "budget": Budget,
    "doubling": Doubling,
}

__all__ = [
    "BAMCP",
    "DMR",
    "MCCH",
    "UCB",
    "AnytimeVoI",
    "BayesOptimal",
    "Budget",
    "Doubling",
    "FixedN",
    "FixedRate",
    "ForgettingVoI",
    "LinThompson",
    "LinUCB",
    "LinearDMR",
    "LinearVoI",
    "Logistic",
    "LogisticVoI",
    "Margin",
    "OneArmedWiW",
    "PairUntilSeparated",
    "PairedVoI",
    "Skyline",
    "SlidingWindowUCB",
    "SuccessiveHalving",
    "Thompson",
    "UCBUntilSeparated",
    "VoI",
    "Wald",
    "WiW",
    "beta_draws",
]
