import pytest


def slow_except(cases, *quick):
    """Parameters for a test that compiles each case. `make test-all` runs the rest."""
    assert set(quick) <= set(cases)
    return [case if case in quick else pytest.param(case, marks=pytest.mark.slow) for case in cases]
