"""Times bwcro_jax side by side with what a skilled user would write, on a CPU or a GPU."""

import argparse
import dataclasses
import json
import platform
import subprocess
import sys
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # to run from a bare checkout

from benchmarks import report, scaling
from benchmarks.race import CHECKOUT, Entry, install_published, race
from benchmarks.workloads import WORKLOADS, Workload
from bwcro_jax.machine import core_count, processor_name

# Asked in another process, so that this one holds no memory on a GPU.
_DEVICE = "import jax; d = jax.devices(); print(jax.__version__, len(d), d[0].device_kind)"
_JAX_CONTENDERS = ("bwcro_jax", "users_policy", "xla", "textbook")
_GPU_TRIALS = 64  # times as many, to fill the GPU


def _machine() -> dict[str, Any]:
    asked = subprocess.run(
        [sys.executable, "-c", _DEVICE], capture_output=True, text=True, check=True
    )
    version, count, device = asked.stdout.strip().split(maxsplit=2)
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    simd = next(
        (f" ({name})" for flag, name in (("avx512f", "AVX-512"), ("avx2", "AVX2")) if flag in text),
        "",
    )
    gpus = "" if device == "cpu" else f"{count} × {device}, "
    hardware = f"{gpus}{core_count()} cores of {processor_name()}{simd}"
    software = f"Python {platform.python_version()}, JAX {version}"
    return {"summary": f"{hardware}, {software}", "device": device}


def _compare(workload: Workload, options: argparse.Namespace, on_gpu: bool) -> dict[str, Any]:
    scale = dict.fromkeys(_JAX_CONTENDERS, _GPU_TRIALS) if on_gpu and not workload.gaps else {}
    trials = {name: count * scale.get(name, 1) for name, count in workload.trials.items()}
    if on_gpu:  # either engine may be the faster there
        trials = {"xla": trials["bwcro_jax"]} | trials
    sized = dataclasses.replace(workload, trials=trials)
    entries = {name: Entry(name, sized) for name in trials if name in options.contenders}
    timings = race(entries, options.repeats, options.environments)
    rows = {
        name: dataclasses.asdict(t) | {"nanoseconds": t.nanoseconds} for name, t in timings.items()
    }
    if ours := timings.pop("bwcro_jax", None):
        for name, timing in timings.items():
            rows[name] |= {
                "ratio": timing.nanoseconds / ours.nanoseconds,
                "target": workload.targets.get(name),
                "deviation": timing.deviation_from(ours),
            }
    return rows


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "--out",
        type=Path,
        default=Path("results/benchmark"),
        help="folder for the JSON, tables and chart",
    )
    add(
        "--workloads",
        nargs="*",
        default=[""],
        metavar="TEXT",
        help="only those whose name has one of these",
    )
    add("--contenders", nargs="*", default=list(report.NAMES), choices=report.NAMES)
    add("--checks", nargs="*", default=list(scaling.CHECKS), choices=scaling.CHECKS)
    add("--repeats", type=int, default=5, help="interleaved runs of each contender")
    add(
        "--environments",
        type=Path,
        default=CHECKOUT / ".venv" / "contenders",
        help="of the published packages",
    )
    add("--install", action="store_true", help="first install the published packages there")
    return parser.parse_args()


def main() -> None:
    options = _options()
    if options.install:
        install_published(options.environments)
    results: dict[str, Any] = {"machine": _machine(), "workloads": {}, "checks": []}
    for name, workload in WORKLOADS.items():
        if any(text in name for text in options.workloads):
            print(name, file=sys.stderr)
            if rows := _compare(workload, options, results["machine"]["device"] != "cpu"):
                results["workloads"][name] = rows
    for name in options.checks:
        print(name, file=sys.stderr)
        results["checks"] += [
            check._asdict() for check in scaling.run_check(name, options.environments)
        ]

    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "speed.json").write_text(json.dumps(results, indent=1))
    text = f"{results['machine']['summary']}\n\n{report.tables(results)}"
    (options.out / "speed.md").write_text(text, encoding="utf-8")
    print(text)
    try:
        if results["workloads"]:
            report.chart(results, options.out / "speed.png")
    except ModuleNotFoundError as error:
        print(f"skipping the chart: {error}", file=sys.stderr)
    for name, rows in results["workloads"].items():
        for contender, row in rows.items():
            if row.get("deviation", 0) > report.AGREEMENT:
                sys.exit(f"{contender} and bwcro_jax disagree on the regret of {name}")


if __name__ == "__main__":
    main()
