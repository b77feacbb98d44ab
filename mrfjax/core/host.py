"""Calls from a compiled CPU program to Python: sequential kernels, and checkpoints at which Ctrl-C is heard.

They go through XLA's C interface, whose layouts are those of `jaxlib/include/xla/ffi/api/c_api.h`. JAX's own callbacks
copy their arguments, and keep a program out of the compilation cache.
"""

import atexit
import contextlib
import ctypes
import functools
import math
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import lax
from jaxtyping import Array, Int


def _struct(**fields: Any) -> Any:
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


_ADDRESS, _INT, _LONG, _SIZE = ctypes.c_void_p, ctypes.c_int, ctypes.c_int64, ctypes.c_size_t
_Header = _struct(size=_SIZE, extension=_ADDRESS)
_Buffer = _struct(header=_Header, dtype=_INT, data=_ADDRESS, rank=_LONG, dims=ctypes.POINTER(_LONG))
_Buffers = _struct(header=_Header, count=_LONG, types=_ADDRESS, items=ctypes.POINTER(ctypes.POINTER(_Buffer)))
_Version = _struct(header=_Header, major=_INT, minor=_INT)
_Metadata = _struct(size=_SIZE, version=_Version)
_Extension = _struct(size=_SIZE, type=_INT, next=_ADDRESS, metadata=ctypes.POINTER(_Metadata))
_Error = _struct(header=_Header, message=ctypes.c_char_p, code=_INT)
_Api = _struct(
    header=_Header, version=_Version, internal=_ADDRESS, create_error=ctypes.CFUNCTYPE(_ADDRESS, ctypes.POINTER(_Error))
)
_Frame = _struct(header=_Header, api=ctypes.POINTER(_Api), context=_ADDRESS, stage=_INT, args=_Buffers, rets=_Buffers)

_METADATA_EXTENSION, _UNKNOWN_ERROR, _API_VERSION = 1, 2, (0, 1)
_DTYPES: dict[int, np.dtype] = {2: np.dtype(np.int8), 4: np.dtype(np.int32), 11: np.dtype(np.float32)}
# A thousand passes of fewer operations than this take well under a second.
_SMALL = 2**19

_handlers: list[Any] = []
_interruptions: list[BaseException] = []
_listening = jax.make_user_context(default_value=False)


def _arrays(buffers: Any) -> Iterator[np.ndarray]:
    for item in buffers.items[: buffers.count]:
        buffer = item.contents
        dtype, shape = _DTYPES[buffer.dtype], buffer.dims[: buffer.rank]
        size = math.prod(shape) * dtype.itemsize
        yield np.ndarray(shape, dtype, memoryview((ctypes.c_char * size).from_address(buffer.data or 0)))


def register(name: str, kernel: Callable[..., None]) -> None:
    """Let `call(name, ...)` run `kernel(*inputs, *outputs)`, which fills its outputs."""

    @ctypes.CFUNCTYPE(_ADDRESS, ctypes.POINTER(_Frame))
    def handler(pointer: Any) -> int | None:
        frame = pointer.contents
        try:
            if frame.header.extension:
                extension = _Extension.from_address(frame.header.extension)
                if extension.type == _METADATA_EXTENSION:
                    version = extension.metadata.contents.version
                    version.major, version.minor = _API_VERSION
                    return None
            kernel(*_arrays(frame.args), *_arrays(frame.rets))
        except BaseException as error:
            # ctypes would print the error and go on, with the outputs unwritten.
            report = _Error(_Header(ctypes.sizeof(_Error), None), repr(error).encode(), _UNKNOWN_ERROR)
            return frame.api.contents.create_error(report)
        return None

    _handlers.append(handler)
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")


def stop_if_interrupted(*_: np.ndarray) -> None:
    """End the program that called this kernel, if Ctrl-C was pressed inside `interruptible`."""
    if _interruptions:
        raise InterruptedError


def call(name: str, shapes: Any, *arguments: Any) -> Any:
    """Run a registered kernel, whose first output starts as its first argument."""
    # Only a program with side effects can be waited for at exit, but it is slower. `interruptible` waits itself.
    options: dict[str, Any] = {"has_side_effect": not _listening.value, "vmap_method": "sequential"}
    return jax.ffi.ffi_call(name, shapes, input_output_aliases={0: 0}, **options)(*arguments)


@atexit.register
def _stop_programs() -> None:
    """JAX's own clean-up waits for running programs without letting them call Python, and so would hang."""
    with contextlib.suppress(RuntimeError):
        jax.effects_barrier()


register("mrfjax_checkpoint", stop_if_interrupted)


def checkpoint(index: Int[Array, ""], size: float = math.inf) -> Int[Array, ""]:
    """`index`, from a loop that Ctrl-C ends here. It compiles to nothing outside `interruptible`.

    An inner loop gives the `size` of a pass, in operations. Small ones would be slowed by a checkpoint, and need none.
    """
    if not _listening.value or size < _SMALL:
        return index
    shape = jax.ShapeDtypeStruct((), np.int32)
    ask = functools.partial(call, "mrfjax_checkpoint", shape)
    return lax.platform_dependent(index.astype(np.int32), cpu=ask, default=lambda index: index)


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Hold back what the handler of Ctrl-C raises, until the programs started here have stopped at a checkpoint.

    Raised at once, it would leave them running, and the process could not exit.
    """
    previous = signal.getsignal(signal.SIGINT)
    if not callable(previous) or threading.current_thread() is not threading.main_thread():
        yield
        return

    def hold_back(*arguments: Any) -> None:
        try:
            previous(*arguments)
        except BaseException as interruption:
            _interruptions.append(interruption)

    signal.signal(signal.SIGINT, hold_back)
    try:
        with _listening(True):
            yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if _interruptions:
            first = _interruptions[0]
            _interruptions.clear()
            raise first from None
