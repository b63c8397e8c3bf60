"""Runs a policy in a user's own loop."""

from bwcro_jax.agent.online import Agent

__all__ = ["Agent"]
