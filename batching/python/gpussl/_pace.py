"""How many items a job takes."""

import time
from typing import NamedTuple

_TURNAROUND = 0.1  # Seconds.
_WORTH_A_JOB = 0.001  # Seconds of the engine's work, beside which Python's for a job is small.


class Mark(NamedTuple):
    """When a job began, and how many items like its own were finished by then."""

    time: float
    finished: int


class Floor:
    """The fewest items that are worth a job. Calls whose items cost about the same share one.

    Among very many calls every job is slow, and smaller ones would only make that worse. So this
    follows the rate of all the calls together.
    """

    def __init__(self, least: int) -> None:
        self.count = self._least = least
        self.finished = 0

    def learn(self, count: int, began: Mark, seconds: float) -> None:
        self.finished += count
        worth = int((self.finished - began.finished) * _WORTH_A_JOB / max(seconds, _WORTH_A_JOB))
        # A short job's rate says little of what the engine can do.
        if worth > self.count or seconds > _TURNAROUND:
            self.count = max(worth, self.count // 2, self._least)


class Pace:
    """Follows the time that one key's jobs take, from one call to the next."""

    def __init__(self, floor: Floor, most: int) -> None:
        self._floor = floor
        self._count = 0
        self.most = most

    @property
    def count(self) -> int:
        return min(max(self._count, self._floor.count), self.most)

    def mark(self) -> Mark:
        return Mark(time.monotonic(), self._floor.finished)

    def learn(self, count: int, began: Mark) -> None:
        seconds = time.monotonic() - began.time
        self._floor.learn(count, began, seconds)
        if seconds < _TURNAROUND:
            grown = count * (8 if seconds < _TURNAROUND / 8 else 2)
            self._count = max(self._count, grown)
        elif seconds > 4 * _TURNAROUND:
            self._count = count // 2
