"""The sweeps that version 0.1.0 wrote into this folder. Run with that version to write them again.

`table` and `own` then lose their result and one shard, as if they had been killed.
"""

import os
from pathlib import Path

import bwcro_jax as bw

COMMON = {"horizon": 30, "cost": 0.5, "trials": 3, "curve_points": 3}
SPECS = {
    "wrapped": COMMON
    | {
        "cost": [0.1, 0.5],
        "env": {"kind": "bernoulli", "means": [0.1, 0.9]},
        "policies": {
            "fixed": {"kind": "fixed_n", "base": {"kind": "ucb", "delta": [0.1, 0.5]}},
            "ucb": {"kind": "ucb", "delta": [0.2, 0.3, 0.4]},
        },
    },
    "table": COMMON
    | {
        "horizon": [20, 30],
        "env": {"kind": "classification", "path": "pets.csv", "label": "pet"},
        "policies": {"linucb": {"kind": "linucb"}},
    },
    "own": COMMON
    | {
        "horizon": [20, 30],
        "env": {"kind": "two_armed", "gap": 0.8},
        "policies": {"mine": {"kind": "own_policy:Sampler", "first": [2, 6], "bonus": None}},
    },
}

if __name__ == "__main__":
    os.chdir(Path(__file__).parent)
    for name, spec in SPECS.items():
        bw.run(spec, out=name, overwrite=True, workers=1)
        Path(name, ".lock").unlink(missing_ok=True)
        if name != "wrapped":
            Path(name, "results.nc").unlink()
            max(Path(name, "shards").iterdir()).unlink()
