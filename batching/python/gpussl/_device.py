"""Arrays on the GPU, by the CUDA Array Interface."""

import ctypes
import functools
import math
import sys
from typing import Any

from . import _native
from ._errors import ArgumentError, Error


class DeviceArray:
    """Outputs on the GPU, for a caller whose inputs were neither CuPy's nor PyTorch's.

    Any library that knows `__cuda_array_interface__` takes it without a copy. Its elements are
    bytes. It outlives its engine's `close`, and its memory is wiped when it is freed.
    """

    def __init__(self, engine: "_native.Engine", shape: tuple[int, ...]) -> None:
        self.shape = shape
        self._engine = engine
        self._memory, self._address = _native.allocate_on_device(engine, math.prod(shape))

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        address = self._address if math.prod(self.shape) else 0
        return {"version": 3, "shape": self.shape, "typestr": "|u1", "data": (address, False)}

    def tobytes(self) -> bytes:
        """Copies the array to the host."""
        data = _native.new_bytes(math.prod(self.shape))
        _native.copy(self._engine, _native.address_of(data), self._address, len(data))
        return data


def in_kind_of(given: object, array: DeviceArray) -> object:
    """Wraps the array, with no copy, in the type of the caller's library."""
    cupy, torch = sys.modules.get("cupy"), sys.modules.get("torch")
    if cupy and isinstance(given, cupy.ndarray):
        with given.device:
            return cupy.asarray(array)
    if torch and isinstance(given, torch.Tensor):
        return torch.as_tensor(array, device=given.device)
    return array


def layout_of(interface: dict[str, Any], what: str) -> tuple[tuple[int, ...], int]:
    """Returns the shape and an element's size, of an array that must be C-contiguous."""
    if interface["typestr"][1] not in "biufcSV" or "|O" in str(interface.get("descr")):
        raise TypeError(f"{what} must be bytes, not an array of {interface['typestr']}")
    shape, element = tuple(interface["shape"]), int(interface["typestr"][2:])
    if interface.get("mask") is not None:
        raise ArgumentError(f"{what} has a mask")
    for i, stride in enumerate(interface.get("strides") or ()):
        if math.prod(shape) and shape[i] > 1 and stride != element * math.prod(shape[i + 1 :]):
            raise ArgumentError(f"{what} is not C-contiguous; make a contiguous copy")
    return shape, element


@functools.cache
def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def wait_until_written(interface: dict[str, Any]) -> None:
    """Waits for the array's stream. PyTorch names none, so without one it waits for the GPU."""
    device_ordinal = 9  # Of CUpointer_attribute.
    cuda, device, context = _driver(), ctypes.c_int(), ctypes.c_void_p()
    address = ctypes.c_uint64(interface["data"][0])
    if not cuda or cuda.cuPointerGetAttribute(ctypes.byref(device), device_ordinal, address):
        return  # The memory is no GPU's.
    status = cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)
    if not status:
        cuda.cuCtxPushCurrent_v2(context)
        try:
            stream = ctypes.c_void_p(interface.get("stream"))
            status = cuda.cuStreamSynchronize(stream) if stream else cuda.cuCtxSynchronize()
        finally:
            cuda.cuCtxPopCurrent_v2(ctypes.byref(context))
            cuda.cuDevicePrimaryCtxRelease_v2(device)
    if status:
        raise Error(f"the GPU's work on the input failed, with CUDA's error {status}")
