"""Evolution strategies (Salimans et al. 2017), with antithetic pairs, ranks and Adam."""

from collections.abc import Callable, Iterator

import numpy as np
import optax
from scipy import stats

from bwcro_jax.tuning.space import Space

# A loss for each row. Each call draws new trials, which all its rows share.
Losses = Callable[[np.ndarray], np.ndarray]

_SCANNED = 4  # populations in the first look around
_WIDEST_SCAN = 4  # of weights, in step sizes
_LAST_STEP = 0.1  # as a share of the first
_LEARNING_RATE = 0.4  # in step sizes


def _best_of_a_scan(
    space: Space, losses: Losses, count: int, rng: np.random.Generator
) -> np.ndarray:
    """A bad start often lies on a plateau, such as buying no label, with no slope to follow."""
    spread = np.geomspace(1, _WIDEST_SCAN, count)[:, None]
    points = space.start + spread * rng.standard_normal((count, len(space.start)))
    if space.ranged.any():
        points[:, space.ranged] = stats.qmc.Halton(space.ranged.sum(), seed=rng).random(count)
    points[0] = space.start
    return points[np.argmin(losses(points))]


def search(
    space: Space, losses: Losses, generations: int, population: int, seed: int
) -> Iterator[np.ndarray]:
    """The centre of the search: at first, and after each generation."""
    rng = np.random.default_rng(seed)
    centre = _best_of_a_scan(space, losses, _SCANNED * population, rng)
    yield centre
    # Adam's memory is short, since the steps are few and their size changes.
    adam = optax.scale_by_adam(b1=0.7, b2=0.95)
    moments = adam.init(centre)
    for shrinkage in np.geomspace(1, _LAST_STEP, generations):
        noise, steps = rng.standard_normal((population // 2, len(centre))), shrinkage * space.steps
        points = space.clipped(centre + steps * np.concatenate([noise, -noise]))
        # On a log scale the few good candidates count for more than the few dreadful ones.
        forward, backward = np.split(np.log(stats.rankdata(losses(points))), 2)
        slope, moments = adam.update((forward - backward) @ noise / population, moments)
        centre = space.clipped(centre - _LEARNING_RATE * steps * np.asarray(slope))
        yield centre
