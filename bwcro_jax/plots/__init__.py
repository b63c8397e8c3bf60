"""One-call plots of a sweep's results. Each takes an `ax`, or makes one, and returns it.

Keywords such as `gap=0.1` or `policy=["wiw", "dmr"]` pick what is drawn. Every axis of the grid
that a plot does not show must be down to one value, unless it makes no difference.
"""

from bwcro_jax.plots.estimates import estimates
from bwcro_jax.plots.lines import against, frontier, labels, over_time
from bwcro_jax.plots.panels import shared_legend
from bwcro_jax.plots.style import styles
from bwcro_jax.plots.totals import distribution, regret_split, winners

__all__ = [
    "against",
    "distribution",
    "estimates",
    "frontier",
    "labels",
    "over_time",
    "regret_split",
    "shared_legend",
    "styles",
    "winners",
]
