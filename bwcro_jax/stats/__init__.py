"""Tables of a sweep's results: means, quantiles and paired tests, as CSV, LaTeX or Markdown."""

from bwcro_jax.stats.comparisons import compare
from bwcro_jax.stats.export import to_csv
from bwcro_jax.stats.final_arms import choices
from bwcro_jax.stats.sample_size import trials_needed
from bwcro_jax.stats.tables import paired, quantiles, summary
from bwcro_jax.stats.text import table_text as table_text
from bwcro_jax.stats.typeset import to_latex, to_markdown

__all__ = [
    "choices",
    "compare",
    "paired",
    "quantiles",
    "summary",
    "to_csv",
    "to_latex",
    "to_markdown",
    "trials_needed",
]
