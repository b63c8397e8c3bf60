"""Rewrites and analyses of a program, one to a file."""
