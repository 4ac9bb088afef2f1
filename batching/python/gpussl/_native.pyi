"""The extension. Its handles free what they stand for when the last holder lets go."""

from typing import Any, NewType

from ._items import Column, Rows

Bell = NewType("Bell", object)
Engine = NewType("Engine", object)
Job = NewType("Job", object)

version: str

def open(*settings: str) -> Engine: ...
def start_devices(engine: Engine, /) -> None: ...
def stats(engine: Engine, /) -> bytes: ...
def load_key(
    engine: Engine, data: Any, is_path: bool, passphrase: bytes | None, /
) -> tuple[int, str, bytes, int, int, int, int]:
    """Returns the fields of a _key.Facts."""

def forget_key(engine: Engine, handle: int, /) -> None: ...
def allocate_on_device(engine: Engine, size: int, /) -> tuple[object, int]:
    """Returns the memory's owner, which keeps the engine too, and its address."""

def copy(engine: Engine, to: int, source: int, size: int, /) -> None: ...
def new_bytes(size: int, /) -> bytes:
    """Returns bytes that must be filled before anyone else sees them."""

def address_of(buffer: Any, /) -> int: ...
def holds_bytes(buffer: Any, /) -> bool:
    """Is false of text, of a lone number, and of an array of objects or pointers."""

def submit(
    engine: Engine,
    fields: tuple[int, ...],
    first: int,
    count: int,
    inputs: Column,
    keys: Column | None,
    ivs: Column | None,
    outputs: Rows | None,
    /,
) -> tuple[Job, int]:
    """Starts at least one item from `first` on. Without `outputs` the job keeps its own.

    Returns the job, and how many items it took.
    """

def new_bell() -> tuple[Bell, int]:
    """Returns a bell and its descriptor, which is readable while there are tokens to take."""

def ring_when_done(job: Job, bell: Bell, token: int, /) -> None: ...
def take_tokens(bell: Bell, /) -> list[int]: ...
def wait(job: Job, /) -> None: ...
def finish(job: Job, skips_bad: bool, /) -> int:
    """Waits, raises at a failure, and returns the first output's length."""

def append(job: Job, outputs: list[Any], /) -> None:
    """Adds a finished job's own outputs to a list."""

def store(job: Job, outputs: Rows, lengths: Rows | None, /) -> None:
    """Copies them to their rows instead. Without `lengths`, each must fill its row.

    A job that was given its outputs has only their lengths to store.
    """
