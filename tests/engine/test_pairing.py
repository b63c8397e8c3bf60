"""`pairing = "arm"` changes which trials two policies share, and nothing about either alone."""

import numpy as np

import bwcro_jax as bw


def test_it_keeps_each_mean_and_halves_the_error_of_a_difference():
    keys = {"env": bw.envs.TwoArmed(gap=0.1), "horizon": 1000, "cost": 1, "trials": 8000}
    runs = [
        bw.run(policies=["voi", "bayes_optimal"], pairing=pairing, curve_points=1, **keys)
        for pairing in ("step", "arm")
    ]
    for variable in ("regret", "labels"):
        change = runs[1][variable] - runs[0][variable]
        z = change.mean("trial") / change.std("trial") * np.sqrt(keys["trials"])
        assert (abs(z) < 3.5).all()
    by_step, by_arm = (bw.stats.paired(run, "voi", "bayes_optimal").se.item() for run in runs)
    assert by_arm < by_step / 2
