"""Relays packets between two tunnel devices, each after a delay. Not every kernel has netem."""

import os
import select
import sys
import time
from collections import deque

LARGEST_PACKET = 1 << 16


def relay(a: int, b: int, seconds: float) -> None:
    """It ends when its standard input closes."""
    waiting: deque[tuple[float, int, bytes]] = deque()
    while True:
        patience = max(waiting[0][0] - time.monotonic(), 0) if waiting else None
        for source in select.select([0, a, b], [], [], patience)[0]:
            if source == 0:
                return
            due = time.monotonic() + seconds
            waiting.append((due, a + b - source, os.read(source, LARGEST_PACKET)))
        while waiting and waiting[0][0] <= time.monotonic():
            os.write(*waiting.popleft()[1:])


if __name__ == "__main__":
    relay(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
