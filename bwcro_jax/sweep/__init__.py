"""A sweep goes once from a grid, to tasks, to executors, to the store. `run.py` joins them."""
