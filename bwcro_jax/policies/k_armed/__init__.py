"""Policies for arms that stay the same on every step."""
