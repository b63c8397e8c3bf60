"""A vectorised JAX simulator for bandits with costly reward observations."""

import importlib
from typing import TYPE_CHECKING, Any

from bwcro_jax.errors import InputError

if TYPE_CHECKING:
    from bwcro_jax import envs, plots, policies, stats, theory
    from bwcro_jax.agent import Agent
    from bwcro_jax.compiler.vmap import vmap
    from bwcro_jax.core import (
        Env,
        Feedback,
        Labels,
        Obs,
        Policy,
        Problem,
        Pull,
        Round,
        Source,
        static,
    )
    from bwcro_jax.debug import check_policy, trace
    from bwcro_jax.engine.trial.rollout import rollout
    from bwcro_jax.planning import plan
    from bwcro_jax.spec.axes import Each
    from bwcro_jax.sweep.run import run
    from bwcro_jax.sweep.store import load
    from bwcro_jax.tuning import tune
    from bwcro_jax.tuning.files import load_policy

__version__ = "0.1.0"

# Each export's module. They are imported on first use, so that `bwcro --help` and the file readers
# do not wait for JAX and matplotlib.
_HOMES = {
    "Each": "spec.axes",
    "Env": "core",
    "Feedback": "core",
    "Labels": "core",
    "Obs": "core",
    "Policy": "core",
    "Problem": "core",
    "Pull": "core",
    "Round": "core",
    "Source": "core",
    "static": "core",
    "rollout": "engine.trial.rollout",
    "Agent": "agent",
    "plan": "planning",
    "check_policy": "debug",
    "load": "sweep.store",
    "run": "sweep.run",
    "trace": "debug",
    "tune": "tuning",
    "load_policy": "tuning.files",
    "vmap": "compiler.vmap",
}

__all__ = [
    "Agent",
    "Each",
    "Env",
    "Feedback",
    "InputError",
    "Labels",
    "Obs",
    "Policy",
    "Problem",
    "Pull",
    "Round",
    "Source",
    "check_policy",
    "envs",
    "load",
    "load_policy",
    "plan",
    "plots",
    "policies",
    "rollout",
    "run",
    "static",
    "stats",
    "theory",
    "trace",
    "tune",
    "vmap",
]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
