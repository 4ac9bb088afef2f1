"""Waits for jobs. A blocking call takes one descriptor, and so do all the calls of one loop."""

import asyncio
import itertools
import select
import weakref
from collections.abc import Iterable

from . import _native


def wait_for_each(jobs: Iterable["_native.Job"]) -> None:
    """Waits in Python, so that Ctrl-C interrupts it."""
    bell, descriptor = _native.new_bell()
    rung = select.poll()
    rung.register(descriptor, select.POLLIN)
    for job in jobs:
        _native.ring_when_done(job, bell, 0)
        while not _native.take_tokens(bell):
            rung.poll()


class _Waiters:
    """The tasks of one loop that wait for jobs. It lasts as long as any of them does."""

    def __init__(self) -> None:
        self._bell, self._descriptor = _native.new_bell()
        self._tokens = itertools.count()
        self._events: dict[int, asyncio.Event] = {}

    async def wait_for(self, job: "_native.Job", loop: asyncio.AbstractEventLoop) -> None:
        if not self._events:
            loop.add_reader(self._descriptor, self._wake)
        token = next(self._tokens)
        done = self._events[token] = asyncio.Event()
        try:
            _native.ring_when_done(job, self._bell, token)
            await done.wait()
        finally:
            del self._events[token]
            if not self._events:
                loop.remove_reader(self._descriptor)

    def _wake(self) -> None:
        for token in _native.take_tokens(self._bell):
            if done := self._events.get(token):  # Its task may have been cancelled.
                done.set()


_waiters: weakref.WeakValueDictionary[asyncio.AbstractEventLoop, _Waiters]
_waiters = weakref.WeakValueDictionary()


async def await_each(jobs: Iterable["_native.Job"]) -> None:
    loop = asyncio.get_running_loop()
    if (waiters := _waiters.get(loop)) is None:
        waiters = _waiters[loop] = _Waiters()
    for job in jobs:
        await waiters.wait_for(job, loop)
