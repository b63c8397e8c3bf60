"""How labels behave: what they cost, when they arrive, and how far they can be trusted."""

import collections
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from annotated_types import Interval
from jax import Array

from bwcro_jax.core.component import Component, Count, NonNegative
from bwcro_jax.errors import InputError
from bwcro_jax.limits import MAX_HORIZON

DelayLaw = Literal["fixed", "uniform", "geometric"]
Flip = Annotated[float, Interval(ge=0, lt=0.5)]
Lost = Annotated[float, Interval(ge=0, lt=1)]


class Source(Component):
    """One seller of labels. `price` multiplies the cost. A key left out is that of `Labels`.

    >>> Source(price=0.1, flip=0.25).delay is None
    True
    """

    price: NonNegative = 1.0
    delay: Count | None = None
    delay_law: DelayLaw | None = None
    flip: Flip | None = None
    noise_var: NonNegative | None = None
    lost: Lost | None = None
    prices: Sequence[NonNegative] | None = None


class Terms(NamedTuple):
    """What each source offers. `prices` is `[sources, arms]`, and the rest are `[sources]`."""

    prices: Array
    delay: Array
    flip: Array
    noise_var: Array
    lost: Array


class Labels(Component):
    """How labels differ from the paper's, which are instant, exact and of one price.

    Attributes:
        delay: a label paid for on step t is learnt before step t + 1 + delay.
        delay_law: "fixed", or random with `delay` as its mean: "uniform" or "geometric".
        flip: the chance that a 0/1 label arrives inverted, or that a class arrives as another.
        noise_var: the variance of Gaussian noise added to a real-valued label.
        lost: the chance that a label never arrives. It is outstanding until it is due.
        rounds: the most orders. Consecutive paid steps form one order, which is sent on the first
            step that pays for nothing, and arrives whole `delay` steps later.
        prices: one multiple of the cost for each arm.
        sources: sellers by name. A policy's `label` is then 0, or i to buy from the i-th.

    >>> labels = Labels(delay=100, sources={"crowd": {"price": 0.1, "flip": 0.25}, "expert": {}})
    >>> labels.terms(arms=2).flip.tolist(), sorted(labels.in_use)
    ([0.25, 0.0], ['delay', 'flip', 'prices', 'sources'])
    """

    delay: Count = 0
    delay_law: DelayLaw = "fixed"
    flip: Flip = 0.0
    noise_var: NonNegative = 0.0
    lost: Lost = 0.0
    rounds: Annotated[int, Interval(ge=1, le=MAX_HORIZON)] | None = None
    prices: Sequence[NonNegative] | None = None
    sources: Mapping[str, Source] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.sources, Mapping):  # JAX sorts a plain dict, and the order has meaning
            object.__setattr__(self, "sources", collections.OrderedDict(self.sources))

    @property
    def sellers(self) -> list[Source]:
        """Each source with every key filled in; one source if none is named."""
        shared = {key: value for key, value in vars(self).items() if key in vars(Source())}
        given = self.sources.values() if self.sources else ()
        own = [vars(source) if isinstance(source, Source) else source for source in given] or [{}]
        return [
            Source(**shared | {key: value for key, value in keys.items() if value is not None})
            for keys in own
        ]

    def terms(self, arms: int) -> Terms:
        """The sellers' numbers as float arrays. Source i is at position i − 1."""
        sellers = self.sellers
        prices = [
            seller.price
            * (jnp.ones(arms) if seller.prices is None else jnp.asarray(seller.prices, float))
            for seller in sellers
        ]
        numbers = (
            jnp.stack([jnp.asarray(getattr(seller, key), float) for seller in sellers])
            for key in Terms._fields[1:]
        )
        return Terms(jnp.stack(prices), *numbers)

    @property
    def in_use(self) -> frozenset[str]:
        """The keys that make a difference. A traced number is taken to make one."""

        def differs(value: object, plain: float) -> bool:
            traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))
            return traced or (value is not None and bool(np.any(np.asarray(value) != plain)))

        sellers = self.sellers
        used = {
            key: any(differs(getattr(seller, key), 0) for seller in sellers)
            for key in ("delay", "flip", "noise_var", "lost")
        }
        used["prices"] = any(differs(s.price, 1) or differs(s.prices, 1) for s in sellers)
        used |= {"rounds": self.rounds is not None, "sources": len(sellers) > 1}
        return frozenset(key for key in used if used[key])

    def check(self, arms: int, rewards: str, reveals: str = "reward") -> None:
        """Raise `InputError` if the keys do not fit a problem's arms and rewards."""
        if self.sources is not None and not self.sources:
            raise InputError("sources is empty; name at least one, or leave it out")
        for seller in self.sellers:
            if seller.prices is not None and len(seller.prices) != arms:
                raise InputError(f"prices has {len(seller.prices)} values for {arms} arms")
        discrete = rewards == "binary" or reveals == "class"
        if "flip" in self.in_use and not discrete:
            raise InputError("flip inverts 0/1 labels, and these are real numbers; use noise_var")
        if "noise_var" in self.in_use and discrete:
            raise InputError("noise_var is for real-valued labels, and these are not; use flip")


class Feedback(NamedTuple):
    """One label, as it arrives.

    Attributes:
        action: the arm that was played (int32).
        reward: its reward, as the label reports it.
        context: `[dim]`, that arm's context on the step that paid.
        source: who sold it, counted from 1 as in `step`'s label (int32).
        age: how many steps ago it was paid for; 0 without delay (int32).
        rewards: `[arms]`, every arm's reward, if the label reveals them.
        item: how many labels of this arm were bought before it, if arms share their items.

    >>> Feedback(action=1, reward=0.0, context=jnp.zeros(0), source=1, age=0).rewards is None
    True
    """

    action: Array
    reward: Array
    context: Array
    source: Array
    age: Array
    rewards: Array | None = None
    item: Array | None = None
