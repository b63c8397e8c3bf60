import itertools

import jax.numpy as jnp
import numpy as np
from jax import lax

from tests.compiler.cases.registry import case

MATRICES = np.random.default_rng(0).normal(size=(2, 11, 6, 6))
OPTIONS = {"x64": True, "rtol": 1e-9, "atol": 1e-11, "width": 4}


@case(*MATRICES[..., :3, :3], **OPTIONS)
def factorisations(a, b):
    lower = jnp.linalg.cholesky(a @ a.T + jnp.eye(len(a)))
    return {
        "cholesky": [lower, lax.linalg.cholesky_update(lower.T, b[0].at[0].set(0))],
        "solved": jnp.linalg.solve(a, b[0]),
        "pivots": lax.linalg.lu_pivots_to_permutation(lax.linalg.lu(a)[1], 7),
    }


@case(*MATRICES, extra=True, **OPTIONS)
def awkward_factorisations(a, b):
    positive = a @ a.T + jnp.eye(len(a))
    options = [
        {"left_side": left, "lower": low, "transpose_a": flip, "unit_diagonal": left == flip}
        for left, low, flip in itertools.product((False, True), repeat=3)
    ]
    return {
        "larger": factorisations(a, b),
        "indefinite": jnp.linalg.cholesky(jnp.stack([positive[:2, :2], -jnp.eye(2)])),
        "triangular": [lax.linalg.triangular_solve(positive, b, **each) for each in options],
        "oblong": [lax.linalg.lu(a[:3]), lax.linalg.lu(a[:, :2])],
        "singular": lax.linalg.lu(a.at[:, 1].set(0)),
        "derived": [jnp.linalg.inv(a), jnp.linalg.slogdet(a)],
    }


@case(MATRICES[0, :, :4, :3], **OPTIONS)
def orthogonal_factorisations(a):
    """Only what no sign of a vector changes. `test_orthogonal.py` has the rest."""
    packed, taus = jnp.linalg.qr(a, mode="raw")
    return {
        "qr": [jnp.linalg.qr(a), lax.linalg.householder_product(packed.T, taus)],
        "spectra": [jnp.linalg.eigvalsh(a[:3]), jnp.linalg.svdvals(a)],
    }
