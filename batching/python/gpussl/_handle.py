"""The native engine, which an Engine and its keys share."""

import os
from typing import NoReturn

from . import _native
from ._errors import ArgumentError, ForkError

SPAWN = 'start child processes with "spawn" or "forkserver", or before the first engine is opened'


class EngineHandle:
    """Knows whether the engine is still open, and whether this is the process that opened it."""

    def __init__(self, settings: list[str]) -> None:
        self._process = os.getpid()
        self._keys: set[int] = set()
        self._native: _native.Engine | None = _native.open(*settings)

    def get(self) -> "_native.Engine":
        if self._process != os.getpid():
            raise ForkError(
                f"this engine belongs to process {self._process}, and does not survive fork; open "
                f"another in the child. For that to get the GPU, {SPAWN}"
            )
        if (native := self._native) is None:
            raise ArgumentError("the engine is closed")
        return native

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
