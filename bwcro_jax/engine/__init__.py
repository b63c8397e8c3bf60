"""Runs one policy on a batch of trials: the scan, the vmap, random streams and recording."""
