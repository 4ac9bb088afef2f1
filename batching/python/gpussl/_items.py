"""The kinds in which a caller gives items, and gets them back."""

import math
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

from . import _device, _native
from ._errors import ArgumentError, ItemError


class CudaArray(Protocol):
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...


class Sliceable(Protocol):
    """A buffer that is not iterable to a type checker, such as an mmap."""

    def __getitem__(self, key: slice, /) -> Any: ...


# What a caller may give. The outputs' type follows from it, in a way that annotations cannot say.
Values: TypeAlias = Iterable[Any] | Sliceable | CudaArray


class Rows(NamedTuple):
    """Values of one width in memory that `owner` keeps. A stride of 0 repeats one value."""

    owner: object
    address: int
    width: int
    stride: int
    is_on_device: bool = False


Column: TypeAlias = list[Any] | Rows


@dataclass(frozen=True)
class Items:
    given: object
    column: Column
    count: int
    is_flat: bool = False

    def make_output(self, engine: "_native.Engine", width: int) -> tuple[object, Rows]:
        """Returns an array of the caller's kind with a row for each item, and where those are."""
        assert isinstance(self.column, Rows)
        size = self.count * width
        shape = (size,) if self.is_flat else (self.count, width)
        if self.column.is_on_device:
            array = _device.DeviceArray(engine, shape)
            rows = Rows(array, array.__cuda_array_interface__["data"][0], width, width, True)
            return _device.in_kind_of(self.given, array), rows
        numpy = sys.modules.get("numpy")
        output: Any
        if numpy and isinstance(self.given, numpy.ndarray):
            output = numpy.empty(shape, numpy.uint8)
        elif isinstance(self.given, bytes):
            output = _native.new_bytes(size)
        elif isinstance(self.given, bytearray):
            output = bytearray(size)
        else:
            output = memoryview(bytearray(size))
            output = output.cast("B", shape) if size else output
        return output, Rows(output, _native.address_of(output), width, width)


def read(given: Any, what: str, size: int | None = None, is_random: bool = False) -> Items:
    """`size` is that of the items in a flat buffer, which is otherwise one item.

    Items that are random, as digests and ciphertexts are, never read as text.
    """
    if isinstance(given, str):
        raise TypeError(f"{what} must be bytes, not str")
    if interface := getattr(given, "__cuda_array_interface__", None):
        shape, element = _device.layout_of(interface, what)
        _device.wait_until_written(interface)
        memory = Rows(given, interface["data"][0], 0, 0, True)
        is_flat = len(shape) <= 1 and interface["typestr"][1] not in "SV"
        return _split(given, what, memory, shape, element, is_flat, size)
    try:
        view = memoryview(given)
    except (TypeError, ValueError):  # The second is NumPy's, for dates and for text.
        view = None
    if view is None or view.format == "O":
        values = list(given)
        return Items(given, values, len(values))

    if not _native.holds_bytes(given):
        raise TypeError(
            f"{what} must be bytes, not {type(given).__name__} of the format {view.format!r}"
        )
    if view.format.endswith("s") and size is None:
        raise ArgumentError(
            f"{what} is an array of strings, which are padded with zeros; give its tolist(), or "
            "to include the zeros, a view of it with rows of uint8"
        )
    if not view.c_contiguous:
        raise ArgumentError(f"{what} is not C-contiguous; make a contiguous copy")
    is_flat = view.ndim <= 1 and not view.format.endswith(("s", "x", "}"))
    if is_random and is_flat and re.fullmatch(rb"[\t-\r -~]{40,}", view[:64].tobytes()):
        raise ArgumentError(f"{what} is text, where raw bytes were expected; decode it first")
    memory = Rows(view, _native.address_of(view), 0, 0)
    return _split(given, what, memory, view.shape or (), view.itemsize, is_flat, size)


def _split(
    given: object,
    what: str,
    memory: Rows,
    shape: tuple[int, ...],
    element: int,
    is_flat: bool,
    size: int | None,
) -> Items:
    total = element * math.prod(shape)
    if not is_flat:
        count, width = math.prod(shape[:1]), element * math.prod(shape[1:])
    elif size is None:
        count, width = 1, total
    else:
        count, width = total // size, size
        if total % size:
            raise ItemError(count, f"{what} ends with {total % size} bytes, not {size}")
    return Items(given, memory._replace(width=width, stride=width), count, is_flat)


def read_for_each(given: Any, what: str, count: int, size: int | None = None) -> Column:
    """Reads keys or IVs. Without a `size`, a flat buffer is one value that all items share."""
    values = read(given, what, size)
    if isinstance(values.column, Rows):
        if values.column.is_on_device:
            raise ArgumentError(f"{what} must be in host memory")
        if values.is_flat and size is None:
            return values.column._replace(stride=0)
    if values.count != count:
        raise ArgumentError(
            f"{what} must have a value for each of {count} items, not {values.count}"
        )
    return values.column


def read_lengths(given: Any, count: int) -> Rows:
    view = memoryview(given)
    is_fit = view.format.lstrip("@=<") in ("q", "l", "n") and view.itemsize == 8
    if not is_fit or view.readonly or not view.c_contiguous or view.shape != (count,):
        raise ArgumentError(f"lengths must be a writable, contiguous array of {count} int64")
    return Rows(view, _native.address_of(view), 8, 8)
