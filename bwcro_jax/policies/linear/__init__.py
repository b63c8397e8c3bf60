"""Policies that score each arm's context with one vector of weights."""
