"""Near-optimal labelling of k arms: the exact optimum, the value of information, and minimax."""

from typing import Any

from bwcro_jax.core import Policy
from bwcro_jax.policies.bayes.optimal import BayesOptimal
from bwcro_jax.policies.bayes.voi import VoI
from bwcro_jax.policies.bayes.wald import Wald

KINDS: dict[str, type[Policy[Any]]] = {"bayes_optimal": BayesOptimal, "voi": VoI, "wald": Wald}

__all__ = ["BayesOptimal", "VoI", "Wald"]
