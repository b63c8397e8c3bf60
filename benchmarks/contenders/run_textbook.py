"""Textbook JAX: a vmap of a scan, with a `split` on each step, scatters and `jnp.linalg`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from benchmarks.contenders import Run
from benchmarks.workloads import Workload

jax.devices()  # starting the backend is no part of compiling


def compiled_trials(trial: Callable[[Array], Array], trials: int) -> Run:
    def all_trials(seed: Array) -> Array:
        return jax.vmap(trial)(jax.random.split(jax.random.PRNGKey(seed), trials))

    with jax.default_matmul_precision("highest"):
        program = jax.jit(all_trials).lower(np.int32(0)).compile()
    return lambda seed: np.asarray(program(np.int32(seed)), float)[None]


def _ucb(workload: Workload, key: Array) -> Array:
    # A random rotation of the arms keeps ties from favouring one.
    rotations = np.array([np.roll(workload.means[0], shift) for shift in range(workload.arms)])
    means = jnp.asarray(rotations)[key[0] % workload.arms]

    def step(carry: Any, _: None) -> tuple[Any, None]:
        key, counts, totals, regret = carry
        key, draw = jax.random.split(key)
        arm = jnp.argmax(totals / jnp.maximum(counts, 1) + workload.unit_radius / jnp.sqrt(counts))
        reward = jax.random.bernoulli(draw, means[arm])
        regret += means.max() - means[arm]
        return (key, counts.at[arm].add(1), totals.at[arm].add(reward), regret), None

    start = (key, jnp.zeros(workload.arms), jnp.zeros(workload.arms), jnp.zeros(()))
    return lax.scan(step, start, length=workload.horizon)[0][-1] + workload.cost * workload.horizon


def _on_sphere(key: Array, *shape: int) -> Array:
    normals = jax.random.normal(key, shape)
    return normals / jnp.linalg.norm(normals, axis=-1, keepdims=True)


def _dmr_labels(workload: Workload, t: Array, sigma: Array, grown: Array, labels: Array) -> Array:
    betas, remaining = jnp.asarray(workload.betas), workload.horizon - t
    # In one call, because two batched LAPACK calls side by side deadlock XLA on two cores.
    smallest = jnp.linalg.eigvalsh(jnp.stack([sigma, grown]))[:, 0]
    now, then = jnp.sqrt(betas[t] / smallest[0]), jnp.sqrt(betas[t + 1] / smallest[1])
    warm_up = remaining * now > workload.cost * (workload.dim - labels)
    return jnp.where(labels < workload.dim, warm_up, remaining * (now - then) > workload.cost)


def _linear(workload: Workload, key: Array) -> Array:
    key, first = jax.random.split(key)
    truth, betas = _on_sphere(first, workload.dim), jnp.asarray(workload.betas)

    def step(carry: Any, t: Array) -> tuple[Any, None]:
        key, sigma, b, labels, regret = carry
        key, for_contexts, for_noise = jax.random.split(key, 3)
        contexts = _on_sphere(for_contexts, workload.arms, workload.dim)
        inverse = jnp.linalg.inv(sigma)
        widths = jnp.sqrt(betas[t] * jnp.sum(contexts @ inverse * contexts, axis=1))
        x = contexts[jnp.argmax(contexts @ (inverse @ b) + widths)]
        reward = x @ truth + workload.noise_var**0.5 * jax.random.normal(for_noise)
        grown = sigma + jnp.outer(x, x)
        label = workload.policy == "linucb" or _dmr_labels(workload, t, sigma, grown, labels)
        regret += jnp.max(contexts @ truth) - x @ truth
        return (
            key,
            jnp.where(label, grown, sigma),
            b + label * reward * x,
            labels + label,
            regret,
        ), None

    start = (
        key,
        workload.noise_var * jnp.eye(workload.dim),
        jnp.zeros(workload.dim),
        0,
        jnp.zeros(()),
    )
    *_, labels, regret = lax.scan(step, start, jnp.arange(1, workload.horizon + 1))[0]
    return regret + workload.cost * labels


def prepare(workload: Workload, trials: int) -> Run:
    return compiled_trials(functools.partial(_linear if workload.dim else _ucb, workload), trials)
