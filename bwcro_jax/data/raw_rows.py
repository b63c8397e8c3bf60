"""Finds a table's columns in new rows, whichever way they are given."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_list_like

from bwcro_jax.data.columns import Cells
from bwcro_jax.data.frames import InMemory, as_frame, as_vector, frame_sheet
from bwcro_jax.data.numerals import Dialect
from bwcro_jax.data.sheets import fold
from bwcro_jax.errors import InputError, unknown

RawRows = str | Mapping[str, object] | Sequence[Mapping[str, object]] | InMemory


@dataclasses.dataclass(frozen=True)
class Layout:
    """All of a table's column `names`, and its marks in numbers. In a `sparse` one, absent is 0."""

    names: tuple[str, ...]
    decimal: str = "."
    thousands: str | None = None
    sparse: bool = False

    def cells(
        self, rows: RawRows, features: Sequence[str], texts: Sequence[str], vectors: Sequence[str]
    ) -> list[Cells]:
        """The cells of the columns that are `features`. An absent one is a column of gaps."""
        listed = set(map(fold, vectors))
        frame = self._frame(rows, features, texts, listed)
        sheet = frame_sheet(
            frame, [at for at, name in enumerate(frame.columns) if fold(name) in listed]
        )
        if not sheet.rows:
            raise InputError("there are no rows to encode")
        found = {name: sheet.matches(name) for name in features}
        for name, positions in found.items():
            # A loose match must not take a column that is another feature's by its exact name.
            if name not in sheet.names:
                positions[:] = [at for at in positions if sheet.names[at] not in self.names]
        absent = [name for name in features if len(found[name]) != 1]
        if absent and not self.sparse:
            known = set(map(fold, self.names))
            # Beside an absent column, a strange one is more likely misspelt than spare.
            for own in sheet.names:
                if fold(own) not in known:
                    raise InputError(
                        f"the rows lack {absent[0]!r}, and have an {unknown('column', own, absent)}"
                    )
            if len(absent) == len(features):
                raise InputError(f"the rows have none of the table's features, like {absent[0]!r}")
        filler = pa.chunked_array([np.full(len(sheet.rows), 0 if self.sparse else np.nan)])
        dialect = Dialect(decimal=self.decimal, thousands=self.thousands)
        return [
            Cells(
                name,
                filler if name in absent else sheet.columns[found[name][0]],
                "row {}".format,
                dialect,
            )
            for name in features
        ]

    def _frame(
        self, rows: RawRows, features: Sequence[str], texts: Sequence[str], vectors: set[str]
    ) -> pd.DataFrame:
        if isinstance(rows, pd.Series) and not any(isinstance(key, str) for key in rows.index):
            rows = rows.to_numpy()
        if isinstance(rows, str):
            if len(texts) != 1 or len(features) != 1:
                raise InputError(f"give a dict by column name, such as {{{features[0]!r}: ...}}")
            return pd.DataFrame({texts[0]: [rows]})
        if isinstance(rows, Mapping | pd.Series):
            cells = dict(rows.items())
            if not any(
                is_list_like(cell) and (fold(str(name)) not in vectors or as_vector(cell) is None)
                for name, cell in cells.items()
            ):
                return pd.DataFrame([cells])
        frame = as_frame(rows, "a row")  # type: ignore[arg-type]
        if isinstance(rows, pd.DataFrame | Mapping) or not isinstance(frame.columns, pd.RangeIndex):
            return frame
        is_bare = (
            len(features) == len(vectors) == 1 and as_vector(frame.to_numpy().ravel()) is not None
        )
        if frame.shape[1] == 1 and (len(features) > 1 or is_bare):  # a flat list is one row
            frame = frame.T
        if is_bare:
            return pd.DataFrame({features[0]: list(frame.to_numpy())})
        for names in (features, self.names):
            if frame.shape[1] == len(names):
                return frame.set_axis(list(names), axis=1)
        raise InputError(
            f"a row without names needs the table's {len(features)} features in order, "
            f"but has {frame.shape[1]} values"
        )
