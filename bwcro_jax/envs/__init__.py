"""The built-in environments. A spec names each by its key in `KINDS`."""

from bwcro_jax.core import Env
from bwcro_jax.envs.classification import Classification
from bwcro_jax.envs.drifting import Drifting, DriftingLinear
from bwcro_jax.envs.k_armed import (
    Bernoulli,
    BernoulliPrior,
    Gaussian,
    LowerBound,
    OneArmed,
    TwoArmed,
)
from bwcro_jax.envs.linear import Linear
from bwcro_jax.envs.replay import Replay
from bwcro_jax.envs.scores import Scores

KINDS: dict[str, type[Env]] = {
    "two_armed": TwoArmed,
    "bernoulli": Bernoulli,
    "gaussian": Gaussian,
    "bernoulli_prior": BernoulliPrior,
    "one_armed": OneArmed,
    "lower_bound": LowerBound,
    "linear": Linear,
    "drifting": Drifting,
    "drifting_linear": DriftingLinear,
    "classification": Classification,
    "replay": Replay,
    "scores": Scores,
}

__all__ = [
    "Bernoulli",
    "BernoulliPrior",
    "Classification",
    "Drifting",
    "DriftingLinear",
    "Gaussian",
    "Linear",
    "LowerBound",
    "OneArmed",
    "Replay",
    "Scores",
    "TwoArmed",
]
