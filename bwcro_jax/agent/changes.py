"""Changes to an agent, which are worked out first and then made all at once."""

import itertools
import operator
from typing import Any

# `setattr`, `operator.setitem` or `operator.delitem`, then its arguments. It must run no Python.
Change = tuple[Any, ...]


def commit(changes: list[Change]) -> None:
    """Signals are handled between bytecodes, and none runs here: Ctrl-C finds all done or none."""
    list(itertools.starmap(operator.call, changes))
