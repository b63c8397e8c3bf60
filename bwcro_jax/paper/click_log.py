"""The generated log that stands in for Yahoo's in Figure 5."""

import json
import tempfile
from pathlib import Path

import xarray as xr

from bwcro_jax.data.r6a_generator import write_generated_r6a

_STEM = "generated-not-yahoo"


def generated_log(folder: Path, quick: bool) -> Path:
    """Write the log into `folder`, unless it is there. A trial reads about 20 events a step."""
    events = 20_000 if quick else 200_000
    path = folder / f"{_STEM}-{events}.gz"
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            whole = Path(scratch, path.name)
            write_generated_r6a(whole, events)
            whole.replace(path)
    return path


def is_generated(results: xr.Dataset) -> bool:
    """Whether the results come from `generated_log`, however long ago they were stored."""
    path = json.loads(results.attrs["spec"])["env"].get("path", "")
    return Path(path).name.startswith(_STEM)
