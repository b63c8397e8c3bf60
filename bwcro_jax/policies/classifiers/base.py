"""What the classifiers share: how they read a label, how they learn, and their answer."""

from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
from annotated_types import Interval
from jax import Array, lax

from bwcro_jax.core import Feedback, InputError, Obs, Policy, Positive, Problem, State, static
from bwcro_jax.core.labels import LOG_IMPOSSIBLE, UNEQUAL_RATES, LabelNoise, class_of
from bwcro_jax.policies import needs, sources
from bwcro_jax.policies.classifiers.model import Posterior

_STARTING_PRIOR_VAR = 25.0  # on a row of length 1, a score has a deviation of 5
_GROWTH = 8  # a refit waits until the steps and the labels have each grown by one part in this
_NEWTON_STEPS_PER_REFIT = 4
_EARLY_STEPS = 64  # in between, new labels get a Newton step on about one step in 1 + t/this


def log_probability(probability: Array) -> Array:
    return jnp.maximum(jnp.log(probability), LOG_IMPOSSIBLE)


class LabelDecoder(NamedTuple):
    """What `learn` must know of a problem. `flip` and `noise_var` are `[sources]`."""

    payoffs: Array
    decoders: Array
    flip: Array
    noise_var: Array

    @classmethod
    def of(cls, problem: Problem) -> "LabelDecoder":
        codes = jnp.asarray(problem.codes, float)
        decoders = codes / (jnp.sum(codes * codes, 1, keepdims=True) * problem.context_bound)
        return cls(jnp.asarray(problem.payoffs, float), decoders, *sources.terms(problem).noise[:2])

    def row(self, context: Array, arm: Array | int) -> Array:
        """The features x of an arm's context, code ⊗ x, scaled to a length of at most 1."""
        return self.decoders[arm] @ context.reshape(self.decoders.shape[1], -1)

    def evidence(self, feedback: Feedback) -> Array:
        """`[classes]`, the log likelihood of this label under each class, up to a constant."""
        noise = LabelNoise(*(row[feedback.source - 1] for row in self[2:]))
        if feedback.rewards is None:
            reward = jnp.asarray(feedback.reward, float)[None]
            return noise.log_likelihood(reward, self.payoffs[:, feedback.action])
        reported = class_of(self.payoffs, feedback.rewards)
        return log_probability(noise.confusion(self.payoffs)[reported])


class Model(NamedTuple):
    """The posterior, and the step and number of labels at which it is next refitted."""

    fit: Posterior
    reader: LabelDecoder
    due_step: Array
    due_labels: Array
    fitted_labels: Array

    def learn(self, feedback: Feedback) -> "Model":
        row = self.reader.row(feedback.context, feedback.action)
        return self._replace(fit=self.fit.add(row, self.reader.evidence(feedback)))

    def values(self, obs: Obs) -> Array:
        """`[arms]`, each answer's expected payoff on this step's row, under the mean weights."""
        return jax.nn.softmax(self.fit.weights @ features(obs)) @ self.reader.payoffs


def features(obs: Obs) -> Array:
    """This step's row, of length at most 1."""
    return LabelDecoder.of(obs.problem).row(obs.contexts[0], 0)


class Classifier(Policy[State]):
    """Multiclass logistic regression on the features that all arms share.

    `prior_var` fixes the prior variance of a weight, which by default is learned from the labels.
    The last `memory` labels are kept to be fitted again, and older ones as a quadratic summary.
    """

    prior_var: Positive | None = None
    memory: Annotated[int, Interval(ge=1, le=65_536)] = static(1024)

    def check(self, problem: Problem) -> None:
        if problem.payoffs is None or problem.codes is None:
            raise InputError("it needs a classification environment, with classes and payoffs")
        if problem.dim == 0 or problem.dim % problem.codes.shape[1]:
            raise InputError("it needs contexts that are each arm's code ⊗ a row of features")
        needs.no_label_keys(
            problem, *UNEQUAL_RATES, "bias_sd", because="it models flip and noise_var"
        )

    def first_model(self, problem: Problem) -> Model:
        reader = LabelDecoder.of(problem)
        classes, width = len(reader.payoffs), reader.decoders.shape[1]
        prior_var = _STARTING_PRIOR_VAR if self.prior_var is None else self.prior_var
        fit = Posterior.prior(
            classes, problem.dim // width, jnp.asarray(prior_var, float), self.memory
        )
        return Model(fit, reader, jnp.int32(1), jnp.int32(1), jnp.int32(0))

    def maintained(self, model: Model, t: Array) -> Model:
        """Refit if it is due. All trials are due on the same steps, so they share the work."""
        count, on_time = model.fit.memory.added, t >= model.due_step
        due = (on_time & (count >= model.due_labels)) | (count // 2 > model.due_labels)

        def refit(loop: tuple[Posterior, Array]) -> tuple[Posterior, Array]:
            fit = loop[0]
            if self.prior_var is None:
                fit = fit.with_learned_prior(jnp.asarray(_STARTING_PRIOR_VAR, float))
            return fit.refitted(), jnp.array(False)

        # Not `cond`, which `vmap` would turn into a refit on every step.
        fit, _ = lax.while_loop(lambda loop: loop[1], refit, (model.fit, due))
        improve = (count > model.fitted_labels) & (t % (1 + t // _EARLY_STEPS) == 0)
        return model._replace(
            fit=fit.after_newton_steps(
                jnp.where(due, _NEWTON_STEPS_PER_REFIT, improve.astype(jnp.int32))
            ),
            fitted_labels=jnp.where(due | improve, count, model.fitted_labels),
            due_step=jnp.where(on_time, t + t // _GROWTH + 1, model.due_step),
            due_labels=jnp.where(due, count + count // _GROWTH + 1, model.due_labels),
        )
