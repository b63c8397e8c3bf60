"""Scripts that measure speed, memory and regret, and fit constants. Run each with `python -m`."""
