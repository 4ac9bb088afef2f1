"""Runs a call as a few short jobs at a time, so that it can stop soon and needs little memory."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, NamedTuple

from . import _native
from ._errors import ArgumentError
from ._items import Column, Items, Rows, read_lengths
from ._pace import Mark, Pace
from ._waiting import await_each, wait_for_each

_JOBS_IN_HAND = 3  # The GPU has work while Python takes one job's outputs and makes another.
_MOST_BYTES = 256 << 20


class Fields(NamedTuple):
    """What the items' descriptors share, with the numbers of gpussl.h."""

    operation: int
    padding: int = 0
    digest: int = 0
    private_key: int = 0
    salt_length: int = 0
    tls_version: int = 0
    encoding: int = 0


@dataclass
class Call:
    engine: Callable[[], "_native.Engine"]  # It raises once the engine or the key is unusable.
    pace: Pace
    fields: Fields
    items: Items
    room: int  # For the output of a row.
    keys: Column | None = None
    ivs: Column | None = None
    varies: bool = False  # The outputs' lengths are known only afterwards.
    lengths: Any = None
    pads_rows: bool = False  # The engine itself ends each row in zeros, and no item is skipped.
    skips_bad: bool = False
    result: Any = None

    def run(self) -> Any:
        with contextlib.closing(self._steps()) as steps:
            wait_for_each(steps)
        return self.result

    async def run_async(self) -> Any:
        steps = self._steps()
        try:
            await await_each(steps)
        except asyncio.CancelledError:
            await asyncio.to_thread(steps.close)  # That waits for the jobs in hand.
            raise
        return self.result

    def _steps(self) -> Generator["_native.Job", None, None]:
        """Yields each job that must be done before it goes on."""
        inputs, count, most = self.items.column, self.items.count, self.pace.most
        lengths = None if self.lengths is None else read_lengths(self.lengths, count)
        outputs = self._prepare()
        is_direct = False
        if isinstance(inputs, Rows):
            most = max(_MOST_BYTES // max(inputs.width, 1), 1)
            # The engine would send a private key's outputs to a GPU one at a time.
            is_direct = not (inputs.is_on_device and self.fields.private_key) and (
                self.pads_rows if lengths else not self.varies
            )
        columns = inputs, self.keys, self.ivs, outputs if is_direct else None

        jobs: deque[tuple[_native.Job, int, Mark]] = deque()
        started = 0

        def fill() -> None:
            nonlocal started
            while started < count and len(jobs) < _JOBS_IN_HAND:
                wanted = min(self.pace.count, most, count - started)
                job = _native.submit(self.engine(), self.fields, started, wanted, *columns)
                jobs.append((*job, self.pace.mark()))
                started += job[1]

        try:
            fill()
            while jobs:
                yield jobs[0][0]
                job, taken, began = jobs.popleft()
                first_length = _native.finish(job, self.skips_bad)
                self.pace.learn(taken, began)
                fill()
                if isinstance(inputs, list):
                    _native.append(job, self.result)
                elif lengths or not is_direct:
                    if outputs is None:
                        self.result, outputs = self.items.make_output(self.engine(), first_length)
                    _native.store(job, outputs, lengths)
        finally:
            # A traceback may keep a job, which must not go on working meanwhile.
            for job, _, _ in jobs:
                _native.wait(job)

    def _prepare(self) -> Rows | None:
        """Makes the result, unless its width must wait for the first output."""
        engine = self.engine()
        if isinstance(self.items.column, list):
            if self.lengths is not None:
                raise ArgumentError("lengths is for arrays; the bytes in a list have their own")
            self.result = []
            return None
        if self.skips_bad and self.lengths is None:
            raise ArgumentError("with an array, skip_bad needs lengths, to mark the bad items in")
        if self.varies and self.lengths is None and self.items.count:
            return None
        self.result, outputs = self.items.make_output(engine, self.room)
        return outputs
