"""The parts of one line of a Yahoo R6A file.

timestamp shown click |user 2:0.1 3:0.2 4:0.3 5:0.2 6:0.2 1:1.0 |article 2:0.3 ... |article ...
"""

import functools
import math
import operator
from collections.abc import Callable

FEATURES = 5
# Feature 1 is a constant, written last. Features are found by their ids, in any order.
_IDS = ("2", "3", "4", "5", "6")
# Real features are at most 1. Their products must still fit in float32.
_LONGEST_VECTOR = 1e6

Vector = tuple[float, ...]
Article = tuple[str, Vector]


@functools.lru_cache(maxsize=1024)
def _picker(ids: tuple[str, ...]) -> Callable[[list[str]], tuple[str, ...]] | None:
    """What takes the five values out of `id, value, id, value, ...` with these ids."""
    if sorted(ids) != ["1", *_IDS]:
        return None
    return operator.itemgetter(*(2 * ids.index(name) + 1 for name in _IDS))


def parse_vector(section: str) -> tuple[str, Vector | None]:
    """A section's name and its features 2 to 6, or None for them if they are irregular."""
    name, *tokens = section.replace(":", " ").split() or [""]
    pick = _picker(tuple(tokens[::2])) if len(tokens) == 2 * (FEATURES + 1) else None
    if pick is None:
        return name, None
    try:
        values = tuple(map(float, pick(tokens)))
    except ValueError:
        return name, None
    return name, values if math.hypot(*values) <= _LONGEST_VECTOR else None


# Articles recur even where pools do not.
_parse_article = functools.lru_cache(maxsize=4096)(parse_vector)


def parse_pool(text: str) -> list[Article] | None:
    """A pool's articles in order of id, or None if one of them lacks its features."""
    articles = []
    for section in text.split("|"):
        name, features = _parse_article(section.strip())
        if features is None:
            return None
        articles.append((name, features))
    return sorted(articles)
