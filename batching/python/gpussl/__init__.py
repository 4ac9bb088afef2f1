"""Signatures, RSA decryption, AES and HMAC on many messages at once, on an NVIDIA GPU or the CPU.

>>> with gpussl.Engine() as engine:
...     key = engine.load_key("key.pem")
...     signatures = key.sign_messages([b"first", b"second"])

Each operation takes its items in one of these kinds, and gives its outputs in the same kind and
order:

- a list, or any other iterable, of bytes. The result is a list.
- a C-contiguous buffer, such as a NumPy array, which is read in place. Each row is an item. A flat
  buffer holds digests or ciphertexts back to back, and is otherwise one message.
- an array on the GPU, by its `__cuda_array_interface__`, laid out in the same way.
"""

import sys

# Such a Python would load the extension, whose objects have another layout than its own, and crash.
if "t" in sys.abiflags:
    raise ImportError("gpussl does not work in a free-threaded Python; use an ordinary one")

from . import _native
from ._device import DeviceArray
from ._engine import Engine
from ._errors import ArgumentError, DaemonError, Error, ForkError, ItemError
from ._key import Key

__all__ = [
    "ArgumentError",
    "DaemonError",
    "DeviceArray",
    "Engine",
    "Error",
    "ForkError",
    "ItemError",
    "Key",
]
__version__: str = _native.version

for _name in __all__:
    globals()[_name].__module__ = __name__
