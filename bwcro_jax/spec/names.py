"""What a loaded environment calls its classes and its answers."""

from typing import NamedTuple

from bwcro_jax.core import Env

# Where the report of an environment without `arm_names` may list them.
_ARM_NAMES = ("answers", "classes", "actions")


class Names(NamedTuple):
    """Each is empty if the environment gives none."""

    answers: list[str]
    classes: list[str]


def names_of(env: Env) -> Names:
    report, problem = env.report(), env.problem()
    lists = [list(env.arm_names or ()), *map(report.get, _ARM_NAMES)]
    answers = next((x for x in lists if isinstance(x, list) and len(x) == problem.arms), ())
    classes = () if problem.payoffs is None else report.get("classes", ())
    return Names(list(map(str, answers)), list(map(str, classes)))
