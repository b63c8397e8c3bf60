"""Streams Yahoo R6A click logs into compact arrays."""

import collections
import re
from array import array
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bwcro_jax.data.files import Locations, Report, find_files, fingerprints, open_lines
from bwcro_jax.data.r6a_lines import FEATURES, Article, parse_pool, parse_vector
from bwcro_jax.errors import InputError
from bwcro_jax.limits import MAX_EVENTS, MAX_POOLS

MALFORMED = "malformed line"
BAD_USER = "user without five features"
BAD_ARTICLE = "article without five features"
REPEATED_ARTICLE = "article twice in the pool"
POOL_SIZE = "other pool size"
NOT_IN_POOL = "shown article not in the pool"

_R6B = re.compile(r"\d+ id-\d+ ")
_CLICKS = {"0": 0, "1": 1}
_CACHED_POOLS = 4096
# A file that opens with this many unreadable lines is in some other format.
_PATIENCE = 1000


class R6ALog(NamedTuple):
    """A click log, at 27 bytes an event.

    Attributes:
        users: `[events, 5]` features.
        pool_ids: `[events]` rows of `pools`.
        actions: `[events]` place of the shown article in its pool.
        clicks: `[events]` 0 or 1.
        pools: `[pools, pool size]` rows of `articles`, in order of article id.
        articles: `[articles, 5]` features.
        report: what was read and what was skipped.
    """

    users: np.ndarray
    pool_ids: np.ndarray
    actions: np.ndarray
    clicks: np.ndarray
    pools: np.ndarray
    articles: np.ndarray
    report: Report


class _Pool(NamedTuple):
    id: int
    places: dict[str, int]


class _Reader:
    def __init__(self, pool_size: int) -> None:
        self.pool_size = pool_size
        self.users, self.pool_ids = array("f"), array("i")
        self.actions, self.clicks = array("h"), array("B")
        self.articles: dict[Article, int] = {}
        self.pools: dict[bytes, int] = {}
        self.cache: dict[str, _Pool | str] = {}
        self.pool_text = ""
        self.pool: _Pool | str = BAD_ARTICLE
        self.sizes: set[int] = set()
        self.skipped: collections.Counter[str] = collections.Counter()
        self.first_skipped: dict[str, str] = {}

    def read(self, path: Path, encoding: str, limit: int) -> None:
        unreadable = readable = 0
        with open_lines(path, encoding) as lines:
            for number, line in enumerate(lines, 1):
                if line.isspace():
                    continue
                previous_pool = self.pool_text
                reason = self.add(line)
                if reason is not None and _R6B.match(line):
                    raise InputError(
                        f"{path} is in Yahoo's R6B format, which has no article features: use R6A"
                    )
                if line[-1] != "\n" and readable and self.is_cut(reason, previous_pool):
                    raise InputError(f"{path} is truncated: it ends in the middle of line {number}")
                if reason is not None:
                    self.skipped[reason] += 1
                    self.first_skipped.setdefault(reason, f"{path.name}, line {number}")
                unreadable += reason == MALFORMED
                readable += reason != MALFORMED
                if len(self.clicks) >= limit or (unreadable >= _PATIENCE and not readable):
                    break
        if not readable:
            shape = "timestamp article click |user 2:0.1 ... |article 2:0.3 ..."
            cause = f"is not in R6A format, whose lines read {shape!r}"
            raise InputError(f"{path} {cause if unreadable else 'is empty'}")

    def is_cut(self, reason: str | None, previous_pool: str) -> bool:
        """Whether a last line that has no line feed also lacks some of its text."""
        pool, previous = self.pool_text.strip(), previous_pool.strip()
        if reason == MALFORMED:
            return True
        return pool != previous and (reason is not None or previous.startswith(pool))

    def add(self, line: str) -> str | None:
        """Keep a line's event, or return the reason for skipping it."""
        try:
            head, user_text, pool_text = line.split("|", 2)
            _, shown, click = head.split()
            clicked = _CLICKS[click]
        except (ValueError, KeyError):
            return MALFORMED
        if pool_text != self.pool_text:
            self.pool_text, self.pool = pool_text, self.find_pool(pool_text)
        if isinstance(self.pool, str):
            return self.pool
        name, user = parse_vector(user_text)
        if user is None or name != "user":
            return BAD_USER
        place = self.pool.places.get(shown)
        if place is None:
            return NOT_IN_POOL
        self.users.extend(user)
        self.pool_ids.append(self.pool.id)
        self.actions.append(place)
        self.clicks.append(clicked)
        return None

    def find_pool(self, text: str) -> _Pool | str:
        if text not in self.cache:
            if len(self.cache) >= _CACHED_POOLS:
                self.cache.clear()
            self.cache[text] = self.new_pool(text)
        return self.cache[text]

    def new_pool(self, text: str) -> _Pool | str:
        articles = parse_pool(text)
        if articles is None:
            return BAD_ARTICLE
        places = {name: place for place, (name, _) in enumerate(articles)}
        if len(places) < len(articles):
            return REPEATED_ARTICLE
        self.sizes.add(len(articles))
        if len(articles) != self.pool_size:
            return POOL_SIZE
        if len(self.pools) >= MAX_POOLS:
            raise InputError(f"the log has over {MAX_POOLS:,} different pools: set max_events")
        rows = array("i", [self.articles.setdefault(one, len(self.articles)) for one in articles])
        return _Pool(self.pools.setdefault(rows.tobytes(), len(self.pools)), places)

    def nothing_kept(self) -> str:
        causes = "; ".join(
            f"{reason}: {count:,} (first at {self.first_skipped[reason]})"
            for reason, count in self.skipped.items()
        )
        hint = f". Set pool_size to one of {sorted(self.sizes)}" if self.skipped[POOL_SIZE] else ""
        return f"every event was skipped. {causes}{hint}"


def read_r6a(
    path: Locations, pool_size: int = 20, max_events: int | None = None, encoding: str = "utf-8"
) -> R6ALog:
    """Read the events whose pools hold `pool_size` articles, from plain or gzip files."""
    reader, files = _Reader(pool_size), []
    limit = min(max_events or MAX_EVENTS + 1, MAX_EVENTS + 1)
    for file in find_files(path):
        if len(reader.clicks) < limit:
            reader.read(file, encoding, limit)
            files.append(file)
    if not reader.clicks:
        raise InputError(reader.nothing_kept())
    if len(reader.clicks) > MAX_EVENTS:
        raise InputError(f"the log has over {MAX_EVENTS:,} events: set max_events")
    return R6ALog(
        users=np.frombuffer(reader.users, np.float32).reshape(-1, FEATURES),
        pool_ids=np.frombuffer(reader.pool_ids, np.int32),
        actions=np.frombuffer(reader.actions, np.int16),
        clicks=np.frombuffer(reader.clicks, np.uint8),
        pools=np.frombuffer(b"".join(reader.pools), np.int32).reshape(-1, pool_size),
        articles=np.array([features for _, features in reader.articles], np.float32),
        report={
            "events": len(reader.clicks),
            "articles": len({name for name, _ in reader.articles}),
            "pools": len(reader.pools),
            "skipped": dict(reader.skipped),
            "first_skipped": reader.first_skipped,
            "sha256": fingerprints(files),
        },
    )
