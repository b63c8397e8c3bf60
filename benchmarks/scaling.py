"""How time, memory and compile time grow, and what checkpoints and commitments cost."""

import dataclasses
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from benchmarks.race import Entry, Timing, race
from benchmarks.workloads import FIRST_SWEEP, WORKLOADS

Race = Callable[[dict[str, Entry], int], dict[str, Timing]]


class Check(NamedTuple):
    what: str
    value: float
    at_most: float


def _ours(trials: int, horizon: int, **options: object) -> Entry:
    workload = dataclasses.replace(FIRST_SWEEP, horizon=horizon, trials={"bwcro_jax": trials})
    return Entry("bwcro_jax", workload, options)


def growth(run: Race) -> Iterator[Check]:
    sizes = {"base": _ours(8192, 10**4), "trials": _ours(81920, 10**4), "steps": _ours(8192, 10**5)}
    base, trials, steps = run(sizes, 5).values()
    yield Check("time of 10 × the trials, as a ratio", trials.median / base.median, 11)
    yield Check("time of 10 × T, as a ratio", steps.median / base.median, 11)
    yield Check(
        "peak memory at 10 × T, as a ratio", steps.peak_megabytes / base.peak_megabytes, 1.1
    )
    (million,) = run({"million": _ours(10**6, 1000)}, 1).values()
    yield Check("peak memory for 10⁶ trials, in GB", million.peak_megabytes / 1000, 2)


def first_compile(run: Race) -> Iterator[Check]:
    entries = {name: Entry(name, FIRST_SWEEP) for name in FIRST_SWEEP.trials}
    cold = [run(entries, 1) for _ in range(5)]
    ours, textbook = (statistics.median(t[name].compile_seconds for t in cold) for name in entries)
    yield Check(
        f"first compile ({ours:.2f} s) over textbook JAX's ({textbook:.2f} s)", ours / textbook, 3
    )


def commitment(run: Race) -> Iterator[Check]:
    # (TK/2c)^(2/3) = 10 labels at T = 10⁶.
    policies = [{"kind": "fixed_n", "base": "ucb", "K": 2 * 10**1.5 / 10**6}]
    entries = {
        "early": _ours(10**6, 10**6, policies=policies, curve_points=10),
        "short": _ours(10**6, 10, curve_points=10),
    }
    early, short = run(entries, 5).values()
    yield Check(
        "committing at step 10 of 10⁶, over a run of 10 steps", early.median / short.median, 2
    )


def curves(run: Race) -> Iterator[Check]:
    entries = {str(points): _ours(2**17, 1000, curve_points=points) for points in (100, 1)}
    many, one = run(entries, 15).values()
    yield Check("100-point curves at T = 1,000, over one point", many.median / one.median, 1.25)


def gpu_host(run: Race) -> Iterator[Check]:
    """What a sweep on a GPU leaves to its host: the processor time of all but the kernels."""
    import jax

    from benchmarks.contenders.run_bwcro_jax import sweep
    from benchmarks.stand_in import stand_in_gpu
    from bwcro_jax.engine.batch import runner

    if jax.default_backend() != "cpu":
        return
    workload, trials = WORKLOADS["UCB, k = 2"], 10**6
    # Chunks are cut by time, so they are given the steps of a GPU 100 times as fast as one core.
    with mock.patch.object(runner, "_CHUNK_SECONDS", 100 * runner._CHUNK_SECONDS):
        with stand_in_gpu():
            sweep(workload, trials, horizon=100)  # which compiles
        with stand_in_gpu() as counts:
            began = time.process_time()
            sweep(workload, trials)
            host = time.process_time() - began - counts.kernel_seconds
    what = f"10⁶ trials on a stand-in GPU, in {counts.calls['cuLaunchKernel']} launches"
    yield Check(f"{what}: bytes a trial to the host", counts.bytes_to_host / trials, 100)
    yield Check(f"{what}: seconds on the host", host, 0.6)


def options(run: Race) -> Iterator[Check]:
    entries = {
        "plain": _ours(32768, 10**4),
        "late": _ours(32768, 10**4, labels={"delay": 1000}),
        "single": _ours(4096, 10**4, policies="thompson"),
        "double": _ours(4096, 10**4, policies="thompson", precision="float64"),
    }
    plain, late, single, double = (timing.median for timing in run(entries, 5).values())
    yield Check("UCB with delay = 1000, over none", late / plain, 2.5)
    yield Check("Thompson sampling in float64, over float32", double / single, 4)


def checkpoints(run: Race) -> Iterator[Check]:
    """Times the writes themselves: two one-minute runs differ by more than the writes take."""
    from benchmarks.contenders.run_bwcro_jax import sweep
    from bwcro_jax.sweep.store import Store

    def seconds(function: Callable[..., object], *args: Any, **keys: Any) -> float:
        began = time.perf_counter()
        function(*args, **keys)
        return time.perf_counter() - began

    workload, writes = WORKLOADS["UCB, k = 2"], []

    def timed(write: Callable[..., None]) -> Callable[..., None]:
        return lambda *args: writes.append(seconds(write, *args))

    sweep(workload, 1)
    trials = int(32768 * 60 / seconds(sweep, workload, 32768))
    saves = {name: timed(getattr(Store, name)) for name in ("save_shard", "save_result")}
    with tempfile.TemporaryDirectory() as folder, mock.patch.multiple(Store, **saves):  # type: ignore[call-overload]
        total = seconds(sweep, workload, trials, out=folder)
    what = f"share of a {total:.0f} s sweep spent on its {len(writes)} checkpoints"
    yield Check(what, sum(writes) / total, 0.05)


def reruns(run: Race) -> Iterator[Check]:
    """What a notebook's user waits for, in a sweep so small that its steps take no time."""
    import bwcro_jax as bw

    def seconds(policy: Any) -> float:
        began = time.perf_counter()
        bw.run(env=bw.envs.TwoArmed(gap=0.1), policies=policy, horizon=100, cost=1, trials=100)
        return time.perf_counter() - began

    class Capped(bw.policies.UCB):
        def step(self, state: Any, key: Any, obs: bw.Obs) -> tuple[Any, Any, Any]:
            return *super().step(state, key, obs)[:2], obs.t <= last

    first, edited = seconds("ucb"), []
    for last in range(1, 6):  # noqa: B007  (the policy reads it)
        edited.append(seconds(Capped()))
    built_in, own = (statistics.median(seconds(x) for _ in range(25)) for x in ("ucb", Capped()))
    edit = statistics.median(edited)
    yield Check(f"a sweep again ({1000 * built_in:.0f} ms), over the first", built_in / first, 0.05)
    yield Check(f"a user's policy after an edit ({edit:.2f} s), over the first", edit / first, 1)
    yield Check(f"that policy again ({own:.2f} s), over after an edit", own / edit, 0.75)


def population(run: Race) -> Iterator[Check]:
    """Many networks through `bw.Each`, against as many trials of one."""
    import numpy as np

    import bwcro_jax as bw
    from benchmarks.users_policies import Network

    def seconds(weights: Any, trials: int) -> float:
        began, keys = time.perf_counter(), dict[str, Any](horizon=1000, cost=1, trials=trials)
        bw.run(env="bernoulli_prior", policies=Network(weights=weights), progress=False, **keys)
        return time.perf_counter() - began

    random = np.random.default_rng(0)
    for layers in ([5, 16, 3], [5, 32, 32, 3]):
        shapes = list(itertools.pairwise(layers))
        networks = [[random.normal(size=x).astype("f") for x in shapes] for _ in range(1024)]
        pairs = [(seconds(bw.Each(networks), 64), seconds(networks[0], 2**16)) for _ in range(8)]
        many, one = np.median(pairs[1:], axis=0)
        what = f"1,024 networks {layers} × 64 trials ({many:.2f} s), over as many trials of one"
        yield Check(what, many / one, 1.5)


_ALL = growth, first_compile, commitment, curves, gpu_host, options, checkpoints, reruns, population
CHECKS = {check.__name__: check for check in _ALL}


def run_check(name: str, environments: Path) -> list[Check]:
    def run(entries: dict[str, Entry], repeats: int) -> dict[str, Timing]:
        timings = race(entries, repeats, environments)
        if len(timings) < len(entries):
            raise ModuleNotFoundError  # the race has said which
        return timings

    try:
        return list(CHECKS[name](run))
    except ModuleNotFoundError:
        return []
