"""The sweeps that commit 971a06f wrote into this folder. Run with that commit to write them again.

Each is run with 2 trials and grown to 3. `own` then loses its result and one shard, as if killed.
"""

import os
from pathlib import Path

import bwcro_jax as bw

COMMON = {"horizon": 30, "cost": 0.5, "trials": 3, "curve_points": 3}
SPECS = {
    "sources": COMMON
    | {
        "env": {"kind": "two_armed", "gap": [0.4, 0.8]},
        "cost": 0.05,
        "labels": {"delay": 2, "sources": {"crowd": {"price": 0.1, "flip": 0.2}, "expert": {}}},
        "policies": {"voi": {"kind": "voi"}},
    },
    "table": COMMON
    | {
        "env": {"kind": "classification", "path": "../released/pets.csv", "label": "pet"},
        "policies": {"capped": {"kind": "budget", "max_labels": 9, "base": {"kind": "linucb"}}},
    },
    "own": COMMON
    | {
        "env": {"kind": "two_armed", "gap": 0.8},
        "policies": {"mine": {"kind": "borrowing_policy:Sampler", "extra": [2, 9]}},
    },
}

if __name__ == "__main__":
    os.chdir(Path(__file__).parent)
    for name, spec in SPECS.items():
        bw.run(spec, trials=2, out=name, overwrite=True, workers=1)
        bw.run(spec, out=name, workers=1)
        Path(name, ".lock").unlink(missing_ok=True)
    Path("own/results.nc").unlink()
    max(Path("own/shards").iterdir()).unlink()
