"""What policies ask of a problem in `check`. Each function raises `InputError` if it is not so."""

from bwcro_jax.core import InputError, Problem
from bwcro_jax.core.component import with_fields


class NoOrderError(InputError):
    """A refusal of `rounds` that a wrapper lifts by ending the order itself."""


def fixed_arms(problem: Problem) -> None:
    if not problem.fixed_arms:
        raise InputError("it ignores contexts, but this environment's arms change every step")


def contexts(problem: Problem) -> None:
    if problem.dim == 0:
        raise InputError("it needs contexts, and this environment has none")


def bounded_rewards(problem: Problem, who: str = "its Beta beliefs need") -> None:
    if problem.rewards == "real":
        raise InputError(f"{who} rewards within [0, 1]")


def no_label_keys(problem: Problem, *keys: str, because: str) -> None:
    if used := [key for key in keys if key in problem.label_model.in_use]:
        raise InputError(f"it does not work with {' or '.join(used)} in [labels]: {because}")


def unbiased(problem: Problem, *, chooses_source: bool = False) -> None:
    """For a policy that takes a label's mean for the truth. Most buy only from the first source."""
    used = problem.label_model.resolved[: None if chooses_source else 1]
    if any(source.bias_sd is not None for source in used):
        raise InputError(
            "it does not work with bias_sd in [labels]: it would take a source's bias for the "
            "truth; for k arms, use voi or paired_voi"
        )


def no_rounds(problem: Problem) -> None:
    """For a policy that goes on paying until it has learnt enough."""
    if "rounds" in problem.label_model.in_use:
        raise NoOrderError(
            "it does not work with rounds in [labels]: it pays until labels arrive, and an order "
            "is sent only when paying stops; put it inside budget or fixed_n, which end the order"
        )


def without_rounds(problem: Problem) -> Problem:
    """The problem to pass to a base's `check`, for a policy that ends its own orders."""
    return with_fields(problem, labels=problem.labels and with_fields(problem.labels, rounds=None))
