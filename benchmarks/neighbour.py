"""Another job on the machine: it multiplies matrices that do not fit a core's cache, in bursts, on any core."""

import random
import time

import numpy as np

BURST_SECONDS, PAUSE_SECONDS = (0.2, 2.0), (0.0, 0.4)

if __name__ == "__main__":
    generator, matrix = random.Random(0), np.ones((1024, 1024), np.float32)
    while True:
        end = time.monotonic() + generator.uniform(*BURST_SECONDS)
        while time.monotonic() < end:
            matrix @ matrix
        time.sleep(generator.uniform(*PAUSE_SECONDS))
