"""The package's exceptions."""

from collections.abc import Mapping
from typing import NoReturn, TypeVar

_T = TypeVar("_T")
_BAD_ARGUMENT, _BAD_KEY, _DAEMON_ERROR = 1, 8, 9  # Of gpussl_status.


class Error(Exception):
    """The base of gpussl's exceptions. Alone, it means that a resource or the GPU failed."""


class ArgumentError(Error, ValueError):
    """A setting, a key or an argument is wrong, or the engine or the key is closed."""


class ItemError(Error, ValueError):
    """An item failed. `index` is its place, from 0, and `cause` says why."""

    def __init__(self, index: int, cause: str) -> None:
        super().__init__(index, cause)
        self.index = index
        self.cause = cause

    def __str__(self) -> str:
        return f"item {self.index}: {self.cause}"


class DaemonError(Error):
    """The daemon that holds a key did not answer, or would not use the key."""


class ForkError(Error, RuntimeError):
    """An engine or a key was used in a child of the process that made it."""


def fail(status: int, cause: bytes, item: int) -> NoReturn:
    """The extension calls this with a gpussl_status. `item` is -1 if none is at fault."""
    text = cause.decode(errors="backslashreplace")
    if item >= 0:
        raise ItemError(item, text)
    if status == _DAEMON_ERROR:
        raise DaemonError(text)
    raise ArgumentError(text) if status in (_BAD_ARGUMENT, _BAD_KEY) else Error(text)


def choose(what: str, name: str, choices: Mapping[str, _T]) -> _T:
    """Looks a name up, in any letter case, and with or without the marks of SHA-256 or X9.31."""

    def folded(text: str) -> str:
        return "".join(filter(str.isalnum, text.lower()))

    if isinstance(name, str):
        for known, value in choices.items():
            if folded(known) == folded(name):
                return value
    raise ArgumentError(f"{what}={name!r} is wrong: use one of {', '.join(choices)}")
