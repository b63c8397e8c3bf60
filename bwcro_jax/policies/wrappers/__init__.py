"""Policies that hold another policy, and change when it labels or what it is told."""
