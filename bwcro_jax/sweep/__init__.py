"""From a spec to a grid, to shards, to a result: validation, storage, resuming and executors."""
