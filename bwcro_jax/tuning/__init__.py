"""`bw.tune`: searches a policy's numbers or weights, and tests the outcome on fresh trials."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from annotated_types import Interval, MultipleOf

from bwcro_jax import limits
from bwcro_jax.archive import Json
from bwcro_jax.atomic import write_atomically
from bwcro_jax.core import InputError, Policy
from bwcro_jax.core.validation import checked_scalar
from bwcro_jax.errors import naming, unknown
from bwcro_jax.spec.axes import without_axes
from bwcro_jax.spec.components import AnyPolicy, PolicyLike, build
from bwcro_jax.spec.keys import SpecLike, importing_from, spec_table
from bwcro_jax.sweep.grid import Grid
from bwcro_jax.sweep.run import Workers, progress_bar, run
from bwcro_jax.sweep.store.folder import MANIFEST, RESULT
from bwcro_jax.tuning.files import policy_text
from bwcro_jax.tuning.result import Tuned
from bwcro_jax.tuning.scoring import Scorer
from bwcro_jax.tuning.search import search
from bwcro_jax.tuning.space import Space

_Count = Annotated[int, Interval(ge=1, le=1_000_000)]

# By default a candidate gets this many steps × bytes, so that a search takes tens of seconds.
_CANDIDATE_WORK = 2**28
_FEWEST_TRIALS, _MOST_TRIALS = 16, 1024
_FINALISTS = 6
_POLICY_FILE = "tuned.toml"


def _start(given: PolicyLike | None, table: Json, folder: Path) -> AnyPolicy:
    """The policy itself, or the one that it names in the spec."""
    named = table.get("policies")
    if isinstance(named, Mapping) and isinstance(given, str | None):
        if given is None and len(named) != 1:
            raise InputError(f"say which policy to tune: {', '.join(named)}")
        if given is not None and given not in named:
            raise InputError(unknown("policy", given, named))
        given = named[given or next(iter(named))]
    with naming("policy"), importing_from(folder):
        return without_axes(build(given, Policy))


def _default_trials(grid: Grid) -> int:
    """It depends on the problem alone, so that a search is the same on every machine."""
    work = sum(len(group.cells) * group.horizon * group.size.step for group in grid.groups)
    trials = min(max(_CANDIDATE_WORK // work, _FEWEST_TRIALS), _MOST_TRIALS)
    return trials - trials % _FEWEST_TRIALS  # whole tiles


def tune(
    policy: PolicyLike | None,
    over: Mapping[str, object],
    *,
    spec: SpecLike | None = None,
    generations: int = 60,
    population: int = 32,
    search_trials: int | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: bool = True,
    workers: int | None = None,
    scheduler: object = None,
    **keys: Any,
) -> Tuned:
    """Search for the least regret, by evolution strategies. Ctrl-C returns the best so far.

    Over a grid, each cell's regret counts relative to its size. Under replay it seeks reward.

    Args:
        policy: the start, or its name in `spec`.
        over: for each key, such as "thrift" or "base.delta", a number's `(low, high)`, or the first
            step size for an array or a pytree.
        generations, population: the steps of the search, and the candidates in each.
        search_trials: for each candidate and cell. By default 16 to 1,024: fewer if they are long.
        out: a folder for the fresh trials, and for the policy as `tuned.toml`.
        keys: those of `bw.run`, as are the other arguments. `trials` counts the fresh trials, by
            default as many as two generations have.

    >>> import bwcro_jax as bw
    >>> tuned = bw.tune(bw.policies.VoI(thrift=50), over={"thrift": (0.01, 100)}, generations=5,
    ...                 env="bernoulli_prior", horizon=500, cost=1)
    >>> tuned.improved, tuned.results.policy.values.tolist()
    (True, ['tuned', 'start'])
    """
    generations = checked_scalar("generations", generations, _Count)
    population = checked_scalar("population", population, Annotated[_Count, MultipleOf(2)])
    search_trials = checked_scalar("search_trials", search_trials, _Count | None)
    if "policies" in keys:
        raise InputError("it tunes one policy, which is its first argument; leave out `policies`")
    table, folder = spec_table(spec, {key: x for key, x in keys.items() if x is not None})
    space = Space(_start(policy, table, folder), over)
    if population * len(space.start) > limits.MAX_TUNED:
        raise InputError(f"the population's numbers are past the limit of {limits.MAX_TUNED:,}")
    if out is not None:
        if not overwrite and any(Path(out, x).exists() for x in (MANIFEST, RESULT, _POLICY_FILE)):
            raise InputError(f"{out} holds a sweep; choose another folder, or --overwrite it")
        Path(out).mkdir(parents=True, exist_ok=True)

    workers = checked_scalar("workers", workers, Workers)
    with Scorer(table, folder, space.policy, workers, scheduler) as scorer:
        trials = search_trials or _default_trials(scorer.grid)
        centres, interrupted = [space.start], False

        def losses(points: np.ndarray, trials: int = trials) -> np.ndarray:
            return scorer.losses(space.population(points), trials)

        try:
            with progress_bar(generations + 1, progress, unit=" generations") as bar:
                for centre in search(space, losses, generations, population, scorer.grid.spec.seed):
                    centres.append(centre)
                    bar.set_postfix(regret=sum(scorer.history[-1:]), refresh=False)
                    bar.update()
        except KeyboardInterrupt:
            interrupted = True
        history = scorer.history[1:]  # without the scan
        # The start and a few centres, most from near the end, meet on many more trials.
        back = np.unique(np.geomspace(1, len(centres), _FINALISTS).astype(int))
        finalists = np.array([space.start, *(centres[-place] for place in back)])
        try:
            best = finalists[np.argmin(losses(finalists, population * trials // 2))]
        except KeyboardInterrupt:
            best, interrupted = centres[-1], True

    values = {key: value for key, (value,) in space.values(best[None]).items()}
    found = space.with_values(values)
    if out is not None:
        write_atomically(Path(out, _POLICY_FILE), policy_text(found).encode())
    fresh: Json = {"trials": 2 * population * trials, **table, "out": out, "overwrite": True}
    fresh |= {"policies": {"tuned": found, "start": space.policy}, "progress": progress}
    test = functools.partial(run, spec, **fresh, workers=workers, scheduler=scheduler)
    try:
        return Tuned(found, values, test(), history, interrupted)
    except KeyboardInterrupt:
        return Tuned(found, values, test(trials=min(fresh["trials"], trials)), history, True)
