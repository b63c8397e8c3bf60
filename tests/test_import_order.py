"""Imports point one way, down the list of layers."""

import ast
import graphlib
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "bwcro_jax"
# A module imports only from its own part and from later lines.
LAYERS = [
    "__main__",
    "cli",
    "paper planning tuning",
    "agent debug",
    "plots",
    "theory",
    "stats",
    "sweep",
    "spec",
    "engine",
    "compiler",
    "policies",
    "envs",
    "data",
    "core",
    "archive",
    "atomic",
    "machine moments",
    "errors limits __version__",
]
INSIDE = {
    "engine": ["batch", "trial", "scope"],
    "policies": ["wrappers", "classifiers", "linear", "k_armed", "numerics"],
    "sweep": ["run", "growth executors", "cluster", "tasks", "grid", "store"],
}
# What a part must not import, though it is further down.
BARRED = {
    "compiler": {"policies", "envs", "data", "core"},
    "policies": {"envs", "data"},
    **{part: {"jax", "core", "engine", "spec"} for part in ("plots", "stats", "theory", "data")},
}


def depths(layers):
    return {name: depth for depth, line in enumerate(layers) for name in line.split()}


def imported(source):
    """The dotted names that a module imports, at any depth, as lists of their parts."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)


def faults(module, source):
    part, inner = [*module, ""][:2]
    for name in imported(source):
        used, used_inner = [*name[name[0] == "bwcro_jax" :], "", ""][:2]
        if used in BARRED.get(part, ()):
            yield ".".join(name)
        elif name[0] == "bwcro_jax":
            own, other, depth = part, used, depths(LAYERS)
            if used == part:
                own, other, depth = inner, used_inner, depths(INSIDE.get(part, []))
                if own not in depth or other not in depth:
                    continue
            if own != other and depth.get(other, -1) <= depth[own]:
                yield ".".join(name)


def test_imports_point_one_way():
    found = {
        path.relative_to(PACKAGE).as_posix(): wrong
        for path in PACKAGE.rglob("*.py")
        if (module := path.relative_to(PACKAGE).with_suffix("").parts) != ("__init__",)
        and (wrong := list(faults(module, path.read_bytes())))
    }
    assert found == {}


def test_no_modules_import_each_other():
    """Imports inside functions, and those only for type checking, count too."""
    modules = {
        path.relative_to(PACKAGE.parent).with_suffix("").as_posix().removesuffix("/__init__"): path
        for path in PACKAGE.rglob("*.py")
    }

    def module_of(name):
        return "/".join(name) if "/".join(name) in modules else "/".join(name[:-1])

    # The top module names every export, and imports each one on first use.
    graph = {
        name: set(map(module_of, imported(path.read_bytes()))) & modules.keys() - {"bwcro_jax"}
        for name, path in modules.items()
    }
    order = list(graphlib.TopologicalSorter(graph).static_order())  # raises, naming any circle
    assert order.index("bwcro_jax/core/labels") < order.index("bwcro_jax/core/policy")


@pytest.mark.parametrize(
    ("module", "source"),
    [
        ("spec/keys", "import bwcro_jax.sweep.grid"),
        ("agent/online", "def late():\n from bwcro_jax.debug import trace"),
        ("envs/synthetic", "from bwcro_jax import policies"),
        ("compiler/ir", "from bwcro_jax.core import Policy"),
        ("policies/numerics/normal", "from bwcro_jax.policies.k_armed.ucb import UCB"),
        ("sweep/store/folder", "from bwcro_jax.sweep.grid import Grid"),
        ("stats/tables", "import jax.numpy as jnp"),
        ("engine/batch/job", "import bwcro_jax as bw"),
    ],
)
def test_an_import_against_the_order_is_found(module, source):
    assert len(list(faults(module.split("/"), source))) == 1
