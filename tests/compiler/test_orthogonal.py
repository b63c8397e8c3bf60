"""`qr`, `eigh` and `svd`, tested as LAPACK is: by residuals and orthogonality, in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from bwcro_jax.compiler.rules import orthogonal
from tests.compiler.harness import assert_agrees, assert_same, run_jax, run_native
from tests.marks import slow_except

THRESHOLD = 5  # times size·ε·‖A‖; LAPACK's own tests allow 30 or more
SHAPES = [(1, 1), (2, 2), (3, 3), (5, 5), (6, 1), (1, 6), (7, 4), (4, 7), (21, 21), (64, 64)]
SHAPES += [(300, 9), (20, 70)]
CASES = [(*shape, dtype) for shape in SHAPES for dtype in ("float32", "float64")]
SQUARE = [(rows, dtype) for rows, columns, dtype in CASES if rows == columns]


def awkward_matrices(rows, columns, dtype, symmetric=False, seed=0):
    """Repeated, zero and graded spectra, and special structures, at scales across the range."""
    rng, info, size = np.random.default_rng(seed), np.finfo(dtype), min(rows, columns)
    eps, steps = float(info.eps), np.linspace(0, 1, size)

    def with_spectrum(values):
        left, right = (np.linalg.qr(rng.normal(size=(n, size)))[0] for n in (rows, columns))
        return left * values @ (left if symmetric else right).T

    def graded(smallest):
        return np.outer(*(smallest ** np.linspace(0, 1, n) for n in (rows, columns))) * normal

    spectra = [steps**0, steps, steps == 0, steps > 0, steps.round(), 1 + 9 * eps * steps]
    spectra += [eps**steps, eps ** (3 * steps), np.where(steps > 0, eps, 1)]
    spectra += [rng.choice([-1, 1], size) * values for values in spectra]
    normal, eye = rng.normal(size=(rows, columns)), np.eye(rows, columns)
    band = np.eye(rows, columns, 1) + np.eye(rows, columns, -1)
    wilkinson = band + eye * np.abs(np.arange(columns) - columns // 2)
    matrices = [*map(with_spectrum, spectra), normal, 0 * eye, eye, -eye[::-1], eye**0, wilkinson]
    matrices += [band, eye * normal, np.triu(normal), normal * (rng.random(eye.shape) < 0.2)]
    matrices += [1 / (1 + np.add.outer(range(rows), range(columns))), eye + eps**3 * normal]
    matrices += [normal * (np.arange(rows) % 2)[:, None], normal * (np.arange(columns) % 2)]
    for smallest in (eps**0.5, eps, eps**3):
        for matrix in (graded(smallest), graded(smallest) * band, graded(smallest) * (band + eye)):
            matrices += [matrix, matrix[::-1, ::-1]]
    stack = np.array(matrices)
    stack = np.tril(stack) + np.tril(stack, -1).mT if symmetric else stack
    stack /= np.abs(stack).max((1, 2), keepdims=True).clip(1e-300)
    scales = [1, float(info.max) / (4 * max(rows, columns)), float(info.tiny) / eps]
    return np.concatenate([stack * scale for scale in scales]).astype(dtype)


def native(function, matrices):
    with jax.enable_x64(matrices.dtype == "float64"):
        results = run_native(function, matrices)
    assert all(x.dtype == matrices.dtype for x in jax.tree.leaves(results))
    return jax.tree.map(np.float64, results)


def units(matrices):
    """The largest element of each, so that the checks themselves cannot overflow."""
    return np.abs(matrices).max((1, 2), keepdims=True).astype(float).clip(1e-300)


def assert_small(errors, matrices, relative=True):
    norms = np.linalg.norm(matrices / units(matrices), 2, (1, 2)).clip(1) if relative else 1
    bound = max(matrices.shape[1:]) * np.finfo(matrices.dtype).eps * norms
    ratios = np.linalg.norm(errors.reshape(*errors.shape[:2], -1), 2, (1, 2)) / bound
    assert ratios.max() < THRESHOLD, f"matrix {ratios.argmax()}"


def assert_orthonormal(columns, matrices):
    assert_small(columns.mT @ columns - np.eye(columns.shape[-1]), matrices, relative=False)


@pytest.mark.parametrize("case", slow_except(SQUARE, (5, "float32"), (21, "float64")), ids=str)
def test_eigh(case):
    a = awkward_matrices(case[0], *case, symmetric=True)
    values, vectors = native(jnp.linalg.eigh, a)
    values, scaled = values / units(a)[:, 0], a / units(a)
    assert (np.diff(values) >= 0).all()
    assert_small(values - np.linalg.eigvalsh(scaled), a)
    assert_small(vectors * values[:, None] @ vectors.mT - scaled, a)
    assert_orthonormal(vectors, a)


@pytest.mark.parametrize("case", slow_except(CASES, (7, 4, "float32")), ids=str)
def test_qr(case):
    a = awkward_matrices(*case)
    both = native(lambda a: [jnp.linalg.qr(a, mode) for mode in ("reduced", "complete")], a)
    for (q, r), width in zip(both, (min(case[:2]), case[0]), strict=True):
        assert q.shape[1:] == (case[0], width) and not np.tril(r, -1).any()
        assert_small(q @ (r / units(a)) - a / units(a), a)
        assert_orthonormal(q, a)


@pytest.mark.parametrize("full", [True, pytest.param(False, marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", slow_except(CASES, (7, 4, "float32"), (4, 7, "float64")), ids=str)
def test_svd(case, full):
    a, size = awkward_matrices(*case), min(case[:2])
    u, values, vh = native(lambda a: jnp.linalg.svd(a, full), a)
    values, scaled = values / units(a)[:, 0], a / units(a)
    assert (u.shape[2], vh.shape[1]) == (case[:2] if full else (size, size))
    assert (np.diff(values) <= 0).all() and (values >= 0).all()
    assert_small(values - np.linalg.svdvals(scaled), a)
    assert_small(u[..., :size] * values[:, None] @ vh[:, :size] - scaled, a)
    assert_orthonormal(u, a)
    assert_orthonormal(vh.mT, a)


def factorisations(a):
    return jnp.linalg.eigh(a), jnp.linalg.svd(a), jnp.linalg.qr(a)


def test_infinity_and_nan_give_nan_in_their_own_trial_only():
    a = awkward_matrices(3, 3, "float32", symmetric=True)[:54]
    bad = a.copy()
    for trial in range(27):
        bad[2 * trial].flat[trial % 9] = (np.nan, np.inf, -np.inf)[trial // 9]
    found = run_native(factorisations, np.concatenate([bad, a[::-1]]))
    assert all(np.isnan(x[:54:2]).all() for x in jax.tree.leaves(found[:2]))
    assert np.isnan(found[2].R[:54:2]).any((1, 2)).all()
    for x in jax.tree.leaves(found):
        assert x[1:54:2].tobytes() == x[:53:-1][1::2].tobytes()


@pytest.mark.slow
def test_no_bit_depends_on_the_width_or_on_asking_for_vectors():
    a = awkward_matrices(6, 6, "float32", symmetric=True)[:50]
    wide = run_native(factorisations, a, width=16)
    assert_same(run_native(factorisations, a, width=1), wide, signed=True)
    values = run_native(lambda a: (jnp.linalg.eigvalsh(a), jnp.linalg.svdvals(a)), a)
    assert_same(values, (wide[0].eigenvalues, wide[1].S))


def test_an_iteration_that_is_cut_short_gives_nan(monkeypatch):
    monkeypatch.setattr(orthogonal, "_MAX_SWEEPS", 1)
    a = np.float32([[[2, 1, 1], [1, 3, 1], [1, 1, 5]], np.diag([2, 1, 3])])
    values, vectors = run_native(lambda a: jnp.linalg.eigh(a), a)
    assert np.isnan(values[0]).all() and np.isnan(vectors[0]).all()
    assert values[1].tolist() == [1, 2, 3]


def test_eigh_reads_one_triangle_and_solves_a_small_block_beside_a_large_one():
    def spectra(a):
        options = {"symmetrize_input": False, "sort_eigenvalues": False}
        upper = lax.linalg.eigh(a.T, lower=False, subset_by_index=(1, 3), **options)
        return lax.linalg.eigh(a, **options)[1], upper

    a = np.float32([[[2, np.nan, 7], [1, 2, 7], [0, 0, 1e10]]])
    values, (vectors, subset) = run_native(spectra, a)
    np.testing.assert_allclose([*values[0], *subset[0]], [1, 3, 1e10, 3, 1e10], rtol=1e-6)
    np.testing.assert_allclose(vectors[0] ** 2, [[0.5, 0], [0.5, 0], [0, 1]], atol=1e-6)


@pytest.mark.slow
def test_a_subset_of_the_singular_values_is_the_largest():
    a = np.float32([[[0, 0, 2], [-3, 0, 0], [0, 1, 0], [0, 0, 0]]])
    u, values, vh = run_native(lambda a: jnp.linalg.svd(a, False, subset_by_index=(0, 2)), a)
    assert values.tolist() == [[3, 2]]
    np.testing.assert_allclose(u * values @ vh, a * [1, 0, 1], atol=1e-6)


@pytest.mark.slow
def test_qr_has_the_signs_of_lapack():
    rng = np.random.default_rng(0)
    a = rng.normal(size=(4, 4, 4))
    a[1], a[2], a[3, 0, 0] = np.triu(a[1]), np.triu(a[2], -1), 0
    found = native(lambda a: (jnp.linalg.qr(a), jnp.linalg.qr(a, "raw")), a)
    assert_same(found, (np.linalg.qr(a), np.linalg.qr(a, "raw")), atol=1e-13)


DERIVED = {
    "pinv": lambda la, a: [la.pinv(a[:, :3] @ a[:3], rtol=1e-9), la.pinv(a + a.T, hermitian=True)],
    "lstsq": lambda la, a: la.lstsq(a[:, :3], a[:, 3:], rcond=1e-9)[::3],
    "rank": lambda la, a: 1.0 * la.matrix_rank(a[:, :2] @ a[:2]),
    "norms": lambda la, a: [la.norm(a, 2), la.norm(a[:2], "nuc"), la.cond(a)],
    "batches": lambda la, a: [la.eigvalsh(b := a.reshape(2, 2, 3, 3), "U"), la.qr(b, "r")],
    "batched svd": lambda la, a: [la.pinv(a.reshape(3, 2, 3, 2))],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", DERIVED)
def test_what_is_built_on_them_agrees_with_numpy(name):
    a = np.random.default_rng(0).normal(size=(9, 6, 6))
    if name == "batches":  # JAX averages the two triangles
        a = (a.reshape(-1, 3, 3) + a.reshape(-1, 3, 3).mT).reshape(a.shape)
    expected = jax.tree.map(lambda *x: np.stack(x), *(DERIVED[name](np.linalg, x) for x in a))
    assert_same(native(lambda x: DERIVED[name](jnp.linalg, x), a), expected, 1e-9, 1e-11)


@pytest.mark.slow
@pytest.mark.parametrize(
    "loss",
    [
        lambda a: jnp.linalg.eigvalsh(a)[0] + jnp.linalg.eigh(a)[1][0, 1] ** 2,
        lambda a: jnp.linalg.norm(a, 2) + jnp.linalg.svd(a[:3], False)[2][0, 1] ** 2,
        lambda a: sum(jnp.sin(x).sum() for x in jnp.linalg.qr(a[:, :3])),
        lambda a: jnp.linalg.pinv(a[:2]).sum() + jnp.linalg.lstsq(a[:, :2], a[:, 3])[0].sum(),
        lambda a: jnp.multiply(*jnp.linalg.slogdet(a, method="qr")),
    ],
)
def test_gradients_agree_with_jax(loss):
    a = np.random.default_rng(0).normal(size=(9, 4, 4))
    with jax.enable_x64(True):
        assert_agrees(jax.value_and_grad(loss), a, rtol=1e-9, atol=1e-11)


@pytest.mark.slow
def test_random_orthogonal_matrices_are_those_of_jax():
    def draw(seed):
        key = jax.random.key(seed)
        return jax.random.orthogonal(key, 4), jax.nn.initializers.orthogonal()(key, (3, 5))

    assert_agrees(draw, np.arange(9, dtype="uint32"), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["eigh", "svd"])
def test_normal_draws_have_the_covariance_whatever_the_signs(method):
    covariance = np.float32([[2, 1, 0], [1, 3, -1], [0, -1, 1]])

    def moments(seed):
        key, mean = jax.random.key(seed), jnp.zeros(3)
        draws = jax.random.multivariate_normal(key, mean, covariance, (4000,), method=method)
        return draws.T @ draws / 4000, jnp.sum(draws @ np.linalg.inv(covariance) * draws, axis=1)

    seeds = np.arange(8, dtype="uint32")
    found, distances = run_native(moments, seeds)
    np.testing.assert_allclose(found.mean(axis=0), covariance, atol=0.1)  # 4 standard errors
    np.testing.assert_allclose(distances, run_jax(moments, seeds)[1], rtol=1e-4)
