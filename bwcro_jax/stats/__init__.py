"""Tables of a sweep's results: means with intervals, paired differences and CSV files."""

from bwcro_jax.stats.export import to_csv
from bwcro_jax.stats.tables import paired, summary
from bwcro_jax.stats.text import table_text as table_text

__all__ = ["paired", "summary", "to_csv"]
