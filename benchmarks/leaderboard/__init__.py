"""Every policy on the same draws: `python -m benchmarks.leaderboard`."""
