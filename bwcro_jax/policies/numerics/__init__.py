"""Estimates, distributions and solvers. Nothing here is a policy."""
