"""The time to read and encode the Davidson tweets: `python -m benchmarks.encoding PATH`.

PATH is labeled_data.csv(.gz). Only public names are used, so `PYTHONPATH` can pick any release if
this is run as a file.
"""

import statistics
import sys
import time

import bwcro_jax as bw

_VOTES = ["count", "hate_speech", "offensive_language", "neither"]


def main(path: str, repeats: str = "3") -> None:
    print(f"bwcro_jax from {bw.__path__[0]}, medians of {repeats}\n")
    print("| components | features | seconds | CPU seconds |")
    print("|---|--:|--:|--:|")
    for components in (None, 300):
        tweets = bw.envs.Classification(
            path=path, label="class", text="tweet", drop=_VOTES, components=components
        )
        walls, cpus = [], []
        for _ in range(int(repeats)):
            wall, cpu = time.perf_counter(), time.process_time()
            features = tweets.load().report()["rank"]
            walls.append(time.perf_counter() - wall)
            cpus.append(time.process_time() - cpu)
        seconds = " | ".join(f"{statistics.median(own):.1f}" for own in (walls, cpus))
        print(f"| {components or 'default'} | {features} | {seconds} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
