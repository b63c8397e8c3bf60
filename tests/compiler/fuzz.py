"""`python -m tests.compiler.fuzz FIRST STOP` checks the generated programs of those seeds.

From seed 0, it also checks the cases that are too slow for the test suite, and every case with
vectors within a trial.
"""

import contextlib
import dataclasses
import faulthandler
import functools
import sys
import traceback

import jax

from bwcro_jax.compiler import host
from tests.compiler.cases import CASES
from tests.compiler.guards import bounds_checking
from tests.compiler.harness import assert_same, run_jax, run_native
from tests.compiler.programs import generated

_WIDTHS = (4, 1, 8, 1, 16, 1, 2, 1, 32, 1, 4)  # a width of 1 vectorises within the trial
_TIMEOUT_SECONDS = 600


def _processor(seed):
    """This one, or an older one whose code it can run."""
    older = {1: ("haswell", "+avx2,+fma"), 2: ("x86-64-v2", "")}.get(seed % 5)
    if older is None or "+avx2" not in host().features.split(","):
        return host()
    return host()._replace(name=older[0], features=older[1])


def check(seed):
    """The seed fixes the program, its arguments, the target, and whether indices are checked."""
    checks = bounds_checking() if seed % 3 == 0 else contextlib.nullcontext()
    with jax.enable_x64(seed % 8 in (0, 3, 4)), checks:
        function, arguments, shared = generated(seed)
        width = _WIDTHS[seed % len(_WIDTHS)]
        actual = run_native(
            function, *arguments, shared=shared, width=width, processor=_processor(seed)
        )
        assert_same(actual, run_jax(function, *arguments, shared=shared))


def main(first, stop):
    checks = {name: case.check for name, case in CASES.items() if case.extra and first == 0}
    for name, case in CASES.items() if first == 0 else ():
        checks[f"{name}, within a trial"] = dataclasses.replace(case, width=1).check
    checks |= {f"seed {seed}": functools.partial(check, seed) for seed in range(first, stop)}
    failed = []
    faulthandler.enable()
    for count, (name, run) in enumerate(checks.items(), 1):
        print(name, flush=True)  # first, since a stray access ends the process
        faulthandler.dump_traceback_later(_TIMEOUT_SECONDS, exit=True)
        try:
            run()
        except Exception:
            failed.append(name)
            traceback.print_exc(limit=-3)
        if count % 50 == 0:
            jax.clear_caches()
    print(f"{len(checks)} programs, of which {len(failed)} failed", *failed, sep="\n")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
