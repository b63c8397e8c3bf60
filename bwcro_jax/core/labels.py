"""The model of a label: its keys, and every formula that depends on how a label can be wrong.

The engine, the policies and the planner reach errors only through `LabelNoise`, so a new kind of
error is a key and its formulas here. `delivery` has the model of when a label arrives.
"""

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from annotated_types import Interval
from jax import Array, lax

from bwcro_jax.core.component import Component, Count, NonNegative
from bwcro_jax.core.delivery import DelayLaw
from bwcro_jax.errors import InputError
from bwcro_jax.limits import MAX_HORIZON

Flip = Annotated[float, Interval(ge=0, lt=0.5)]
BelowOne = Annotated[float, Interval(ge=0, lt=1)]
Number = Any  # a float, or an array of NumPy or JAX

# The value at which each of a source's numbers has no effect.
NEUTRAL = {"delay": 0, "flip": 0, "noise_var": 0, "lost": 0, "price": 1, "prices": 1}
# These have none: a key that is set shapes the program.
UNEQUAL_RATES = "false_positive", "false_negative"
LOG_IMPOSSIBLE = -1e4  # a log probability that rules a class out, and still leaves sums finite
_RESOLUTION = 1e-6  # an exact reward is taken to have noise of this share of the payoffs' range


class Feedback(NamedTuple):
    """One label, as it arrives.

    Attributes:
        action: the arm that was played (int32).
        reward: its reward, as the label reports it.
        context: `[dim]`, that arm's context on the step that paid.
        source: where it was bought, counted from 1 as in `step`'s label (int32).
        age: how many steps ago it was paid for; 0 without delay (int32).
        rewards: `[arms]`, every arm's reward, if the label reveals them.
        item: how many labels of this arm were bought before it, if arms share their items. Under
            `bias_sd` each source goes through the items by itself.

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


def class_of(payoffs: Array, rewards: Array) -> Array:
    """The row of `[classes, arms]` payoffs that is nearest to `[arms]` rewards."""
    return jnp.argmin(jnp.abs(payoffs - rewards[None]).sum(axis=1)).astype(jnp.int32)


class NoiseMoments(NamedTuple):
    """A label of the reward r has the mean `offset` + `slope`·r.

    The unbiased estimate (label − offset)/slope has `added` more variance than an exact label.
    """

    offset: Number
    slope: Number
    added: Number

    def label_mean(self, mean: Number) -> Number:
        return self.offset + self.slope * mean

    def debias(self, total: Number, count: Number = 1) -> Number:
        """An unbiased estimate of the rewards' total, from the total of `count` labels."""
        return (total - count * self.offset) / self.slope


class LabelNoise(NamedTuple):
    """How a label differs from the truth: of one source, or `[sources]` of each.

    A 0 arrives as 1 with probability `flip` + `skew`, and a 1 as 0 with `flip` − `skew`. The
    formulas for classifiers, from `confusion` to `quadrature`, are for no skew.
    """

    flip: Number = 0.0
    noise_var: Number = 0.0
    skew: Number = 0.0

    @property
    def is_skewed(self) -> bool:
        """Known when it is compiled, so that equal rates take no further work."""
        return not isinstance(self.skew, float | None) or bool(self.skew)

    @property
    def is_exact(self) -> Number:
        return self.flip + self.noise_var == 0

    @property
    def in_words(self) -> list[str]:
        """What can be said of "a label", for each kind of error that it has."""
        missed, invented = 100 * (self.flip - self.skew), 100 * (self.flip + self.skew)
        phrases = {
            f"is wrong {100 * self.flip:g}% of the time": self.flip and not self.skew,
            f"is wrong on {missed:g}% of successes and {invented:g}% of failures": self.skew,
            f"has noise of variance {self.noise_var:.3g}": self.noise_var,
        }
        return [phrase for phrase, applies in phrases.items() if applies]

    def moments(self, classes: int = 2, mean: float = 0.5, variance: float = 0.25) -> NoiseMoments:
        """For rewards with this mean and variance over the classes; by default 0/1 rewards."""
        # A flip is as if this share of the labels were drawn at random from all the classes.
        random = self.flip * (classes / (classes - 1))
        slope = 1 - random
        offset, added = random * mean, variance * (1 / slope**2 - 1) + self.noise_var
        if self.is_skewed:
            return NoiseMoments(offset + self.skew, slope, added - (self.skew / slope) ** 2)
        return NoiseMoments(offset, slope, added)

    @property
    def added_slope(self) -> Number:
        """Under a skew, `added` is that at a rate of ½, and rises with the rate at this slope."""
        return -2 * self.skew / self.moments().slope if self.is_skewed else None

    def label_total(self, successes: Number, count: Number = 1) -> Number:
        """The expected number of ones among the labels of `count` 0/1 rewards."""
        total = successes + self.flip * (count - 2 * successes)
        return total + self.skew * count if self.is_skewed else total

    @property
    def of_failures(self) -> "LabelNoise":
        """With 0 and 1 changing places."""
        return self._replace(skew=-self.skew) if self.is_skewed else self

    def label_probabilities(self, success: Number, failure: Number) -> tuple[Number, Number]:
        """P(1) and P(0) of a label. Those of the reward are both given, to keep their digits."""
        return self.moments().label_mean(success), self.of_failures.moments().label_mean(failure)

    def confusion(self, payoffs: Array) -> Array:
        """`[reported, true]` probabilities of a class. Classes with equal payoffs look alike."""
        alike = jnp.all(payoffs[:, None] == payoffs[None], axis=2).astype(float)
        twins, flip = jnp.sum(alike, axis=1, keepdims=True), self.flip
        return (1 - flip) * alike / twins + flip * (1 - alike / twins) / (len(payoffs) - 1)

    def log_likelihood(self, label: Array, rewards: Array) -> Array:
        """ln P(label | reward) less its maximum, for `[..., 1]` labels and `[..., n]` rewards."""
        variance = self.noise_var + jnp.square(_RESOLUTION * jnp.ptp(rewards)) + 1e-30
        kept, flipped = (-jnp.square(r - rewards) / (2 * variance) for r in (label, 1 - label))
        either = jnp.logaddexp(jnp.log1p(-self.flip) + kept, jnp.log(self.flip) + flipped)
        return jnp.maximum(either - jnp.max(either, axis=-1, keepdims=True), LOG_IMPOSSIBLE)

    def quadrature(self, rewards: Array, probabilities: Array) -> tuple[Array, Array]:
        """`[2n]` labels and probabilities that stand for the label of one of `[n]` rewards.

        Each reward has two: itself and its flip, or one standard deviation above and below it.
        """
        noisy, deviation = self.noise_var > 0, jnp.sqrt(self.noise_var)
        flipped = jnp.where(self.flip > 0, 1 - rewards, rewards)
        labels = rewards + deviation, jnp.where(noisy, rewards - deviation, flipped)
        second = jnp.where(noisy, 0.5, self.flip)
        weights = (1 - second) * probabilities, second * probabilities
        return jnp.concatenate(labels), jnp.concatenate(weights)

    def sample(
        self, truth: Feedback, payoffs: Number, in_use: frozenset[str], uniforms: Sequence[Array]
    ) -> Feedback:
        """Draw a label's errors from two uniforms. Only the keys `in_use` are compiled."""
        draw, other = uniforms
        if "noise_var" in in_use:
            error = jnp.sqrt(2 * self.noise_var) * lax.erf_inv(2 * draw - 1)
            return truth._replace(reward=truth.reward + error)
        if in_use.isdisjoint(("flip", *UNEQUAL_RATES)):
            return truth
        flips = draw < (
            self.flip + self.skew * (1 - 2 * truth.reward) if self.is_skewed else self.flip
        )
        if truth.rewards is None:
            return truth._replace(reward=jnp.where(flips, 1 - truth.reward, truth.reward))
        payoffs = jnp.asarray(payoffs, float)
        shift = 1 + (other * (len(payoffs) - 1)).astype(jnp.int32)
        mistaken = payoffs[(class_of(payoffs, truth.rewards) + shift) % len(payoffs)]
        rewards = jnp.where(flips, mistaken, truth.rewards)
        return truth._replace(reward=rewards[truth.action], rewards=rewards)


class Source(Component):
    """One source of labels. `price` multiplies the cost. A key left out is that of `Labels`.

    >>> Source(price=0.1, flip=0.25).delay is None
    True
    """

    price: NonNegative = 1.0
    delay: Count | None = None
    delay_law: DelayLaw | None = None
    flip: Flip | None = None
    noise_var: NonNegative | None = None
    lost: BelowOne | None = None
    prices: Sequence[NonNegative] | None = None
    false_positive: BelowOne | None = None
    false_negative: BelowOne | None = None
    bias_sd: NonNegative | None = None


class ResolvedSource(NamedTuple):
    """A `Source` with the keys of `Labels` filled in."""

    price: float
    prices: Sequence[float] | None
    delay: int
    delay_law: DelayLaw
    flip: float
    noise_var: float
    lost: float
    false_positive: float | None = None
    false_negative: float | None = None
    bias_sd: float | None = None

    @property
    def noise(self) -> LabelNoise:
        rates = self.false_positive, self.false_negative
        if all(rate is None for rate in rates):
            return LabelNoise(self.flip, self.noise_var)
        up, down = (self.flip if rate is None else rate for rate in rates)
        return LabelNoise((up + down) / 2, self.noise_var, (up - down) / 2)


class Terms(NamedTuple):
    """Every source's numbers. `prices` is `[sources, arms]`, and the rest are `[sources]`.

    The last two are None if no source has them.
    """

    prices: Array
    delay: Array
    flip: Array
    noise_var: Array
    lost: Array
    skew: Array | None = None
    bias_sd: Array | None = None

    @property
    def noise(self) -> LabelNoise:
        return LabelNoise(self.flip, self.noise_var, self.skew)


class Labels(Component):
    """How labels differ from the paper's, which are instant, exact and of one price.

    Attributes:
        delay: a label paid for on step t is learnt before step t + 1 + delay.
        delay_law: "fixed", or random with `delay` as its mean: "uniform" or "geometric".
        flip: the probability that a 0/1 label arrives inverted, or a class as another.
        noise_var: the variance of Gaussian noise added to a real-valued label.
        lost: the probability that a label never arrives. It is outstanding until it is due.
        rounds: the most orders. Consecutive paid steps form one order, which is sent on the first
            step that pays for nothing, and arrives whole `delay` steps later.
        prices: one multiple of the cost for each arm.
        sources: each `Source` by name. A policy's `label` is then 0, or i to buy from the i-th.
        false_positive, false_negative: in place of `flip`, the probability that a 0 arrives as 1,
            and that a 1 arrives as 0.
        bias_sd: the deviation of an offset in all the labels of an arm, which each trial draws.

    >>> labels = Labels(delay=100, sources={"crowd": {"price": 0.1, "flip": 0.25}, "expert": {}})
    >>> labels.terms(arms=2).flip.tolist(), sorted(labels.in_use)
    ([0.25, 0.0], ['delay', 'flip', 'prices', 'sources'])
    """

    delay: Count = 0
    delay_law: DelayLaw = "fixed"
    flip: Flip = 0.0
    noise_var: NonNegative = 0.0
    lost: BelowOne = 0.0
    rounds: Annotated[int, Interval(ge=1, le=MAX_HORIZON)] | None = None
    prices: Sequence[NonNegative] | None = None
    sources: Mapping[str, Source] | None = None
    false_positive: BelowOne | None = None
    false_negative: BelowOne | None = None
    bias_sd: NonNegative | None = None

    def __post_init__(self) -> None:
        if isinstance(self.sources, Mapping):  # JAX sorts a plain dict, and the order has meaning
            object.__setattr__(self, "sources", collections.OrderedDict(self.sources))

    @property
    def resolved(self) -> list[ResolvedSource]:
        """Each source in order; one source if none is named."""
        shared: dict[str, Any] = {key: getattr(self, key, 1.0) for key in ResolvedSource._fields}
        given = self.sources.values() if self.sources else ()
        own = [vars(source) if isinstance(source, Source) else source for source in given] or [{}]

        def resolve(keys: Mapping[str, Any]) -> ResolvedSource:
            given = {key: keys[key] for key in shared if keys.get(key) is not None}
            replaced: dict[str, Any] = dict.fromkeys(UNEQUAL_RATES if "flip" in given else ())
            return ResolvedSource(**shared | replaced | given)

        return list(map(resolve, own))

    @property
    def sellers(self) -> list[Source]:
        """`resolved`, in the form that release 0.1.0 gives."""
        return [Source(**source._asdict()) for source in self.resolved]

    def terms(self, arms: int) -> Terms:
        """The sources' numbers as float arrays. Source i is at position i − 1."""
        sources = self.resolved
        prices = [
            source.price
            * (jnp.ones(arms) if source.prices is None else jnp.asarray(source.prices, float))
            for source in sources
        ]

        def column(numbers: Iterable[Number]) -> Array:
            return jnp.stack([jnp.asarray(0 if x is None else x, float) for x in numbers])

        noises = [source.noise for source in sources]
        flip, noise_var, skew = zip(*noises, strict=True)
        return Terms(
            prices=jnp.stack(prices),
            delay=column(source.delay for source in sources),
            flip=column(flip),
            noise_var=column(noise_var),
            lost=column(source.lost for source in sources),
            skew=column(skew) if any(noise.is_skewed for noise in noises) else None,
            bias_sd=column(source.bias_sd for source in sources) if self.is_biased else None,
        )

    @property
    def is_biased(self) -> bool:
        return any(source.bias_sd is not None for source in self.resolved)

    @property
    def in_use(self) -> frozenset[str]:
        """The keys that make a difference. A traced number is taken to make one."""

        def differs(source: ResolvedSource, key: str) -> bool:
            value = getattr(source, key)
            traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))
            return traced or (value is not None and bool(np.any(np.asarray(value) != NEUTRAL[key])))

        sources = self.resolved
        used = {key: any(differs(source, key) for source in sources) for key in NEUTRAL}
        used["prices"] |= used.pop("price")
        for key in (*UNEQUAL_RATES, "bias_sd"):
            used[key] = any(getattr(source, key) is not None for source in sources)
        used |= {"rounds": self.rounds is not None, "sources": len(sources) > 1}
        return frozenset(key for key in used if used[key])

    @property
    def is_delayed(self) -> bool:
        """Whether other steps may pass before a label arrives."""
        return not self.in_use.isdisjoint({"delay", "rounds"})

    def check(self, arms: int, rewards: str, reveals: str = "reward") -> None:
        """Raise `InputError` if the keys do not fit a problem's arms and rewards."""
        if self.sources is not None and not self.sources:
            raise InputError("sources is empty; name at least one, or leave it out")
        for source in self.resolved:
            if source.prices is not None and len(source.prices) != arms:
                raise InputError(f"prices has {len(source.prices)} values for {arms} arms")
            flip, is_own = source.noise.flip, source.noise.flip is not source.flip
            if is_own and not isinstance(flip, jax.core.Tracer) and flip > 0.5 - _RESOLUTION:
                raise InputError("false_positive and false_negative should add up to less than 1")
        for key in self.in_use.intersection(UNEQUAL_RATES):
            if rewards != "binary" or reveals == "class":
                raise InputError(
                    f"{key} is for labels of 0 or 1; classes take flip, and numbers noise_var"
                )
        if self.is_biased and reveals == "class":
            raise InputError("bias_sd moves a number, and these labels are classes")
        discrete = rewards == "binary" or reveals == "class"
        if "flip" in self.in_use and not discrete:
            raise InputError("flip inverts 0/1 labels, and these are real numbers; use noise_var")
        if "noise_var" in self.in_use and discrete:
            raise InputError("noise_var is for real-valued labels, and these are not; use flip")
