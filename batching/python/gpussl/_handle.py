"""The native engine, which an Engine and its keys share."""

import json
import os
import warnings
from typing import Any, NoReturn

from . import _native
from ._errors import ArgumentError, ForkError

_SPAWN = 'start child processes with "spawn" or "forkserver", or before the first engine is opened'
_started_cuda: set[int] = set()  # Processes. A child inherits its parent's entry.


class EngineHandle:
    """Knows whether the engine is still open, and whether this is the process that opened it."""

    def __init__(self, settings: list[str]) -> None:
        self._process = os.getpid()
        self._keys: set[int] = set()
        self._has_started = False
        self._native: _native.Engine | None = _native.open(*settings)

    def get(self) -> "_native.Engine":
        if self._process != os.getpid():
            raise ForkError(
                f"this engine belongs to process {self._process}, and does not survive fork; open "
                f"another in the child. For that to get the GPU, {_SPAWN}"
            )
        if (native := self._native) is None:
            raise ArgumentError("the engine is closed")
        return native

    def stats(self) -> dict[str, Any]:
        counters: dict[str, Any] = json.loads(_native.stats(self.get()).decode(errors="replace"))
        return counters

    def start_devices(self) -> None:
        native = self.get()
        if not self._has_started:
            _native.start_devices(native)
            self.note_devices()
            self._has_started = True

    def note_devices(self) -> None:
        """Warns if a fork has kept them from starting."""
        if self._has_started:
            return
        stats = self.stats()
        self._has_started = bool(stats["device_name"] or stats["problem"])
        if stats["device_name"] and not stats["device_name"].startswith("emulator"):
            _started_cuda.add(self._process)
        # If another library started CUDA before the fork, its error is the only sign.
        elif stats["problem"] and (
            _started_cuda - {self._process} or "initialization error" in stats["problem"]
        ):
            message = f"gpussl uses the CPU, as CUDA does not start after a fork; {_SPAWN}"
            warnings.warn(message, RuntimeWarning, stacklevel=3)

    def add_key(self, key: int) -> None:
        self._keys.add(key)

    def forget_key(self, key: int) -> None:
        native = self._native
        try:
            self._keys.remove(key)
        except KeyError:
            return
        if native is not None and self._process == os.getpid():
            _native.forget_key(native, key)

    def close(self) -> None:
        for key in list(self._keys):
            self.forget_key(key)
        self._native = None

    def __reduce__(self) -> NoReturn:
        raise TypeError("an engine and its keys stay in their process; open an Engine in each one")
