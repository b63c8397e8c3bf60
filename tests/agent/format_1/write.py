"""Writes this folder's agents, and what each did next. Run it with release d6babd5 on the path."""

import json
from pathlib import Path

import numpy as np

import bwcro_jax as bw

ARMS = bw.Problem(arms=2)
LINEAR = bw.Problem(arms=3, dim=2, rewards="real", fixed_arms=False, noise_var=0.1)
CLICKS = bw.Problem(arms=3, dim=2, fixed_arms=False)
AGENTS = {
    "wiw": ("wiw", ARMS),
    "thompson": ("thompson", ARMS),
    "bamcp": ({"kind": "bamcp", "simulations": 300, "depth": 3}, ARMS),
    "bayes_optimal": ("bayes_optimal", ARMS),
    "budget": ({"kind": "budget", "max_labels": 9, "base": "ucb"}, ARMS),
    "doubling": ({"kind": "doubling", "first_horizon": 8, "base": "voi"}, ARMS),
    "fixed_n": ({"kind": "fixed_n", "K": 0.01, "base": "linucb"}, LINEAR),
    "linear_dmr_max": ("linear_dmr", LINEAR),
    "linear_dmr_mean": ({"kind": "linear_dmr", "width": "mean", "warm_up": False}, LINEAR),
    "linear_voi": ("linear_voi", LINEAR),
    "logistic": ("logistic", CLICKS),
}


def write(name, policy, problem):
    random = np.random.default_rng(0)
    agent = bw.Agent(policy, problem, horizon=40, cost=0.01)
    steps, saved = [], False
    for _ in range(24):
        contexts = (random.uniform(-0.7, 0.7, (problem.arms, problem.dim))).round(2)
        action, pay = agent.act(contexts if problem.dim else None)
        if problem.rewards == "real":
            reward = round(contexts[action] @ [0.6, -0.8] + random.normal(0, 0.3), 2)
        else:
            reward = float(random.random() < 0.4 + 0.2 * action)
        if not saved and pay and agent.labels >= (0 if name == "bamcp" else 3):
            agent.save(Path(__file__).with_name(f"{name}.agent"))
            saved = True
        if saved:
            steps.append([contexts.tolist() if problem.dim else None, action, pay, reward])
        if pay:
            agent.learn(reward)
    Path(__file__).with_name(f"{name}.json").write_text(json.dumps(steps) + "\n")


if __name__ == "__main__":
    for name, (policy, problem) in AGENTS.items():
        write(name, policy, problem)
