"""Calls a kernel from compiled JAX code on the CPU, through XLA's foreign function interface."""

import ctypes
import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array

from .llvm.machine import load
from .llvm.transfer import OPERAND_WORDS

_TARGET = "tmpinn_kernel"

# The offsets are those of xla/ffi/api/c_api.h, which keeps them within a major version. The first argument
# holds the kernel's address, its rows and times, and its operands with all but their addresses.
_HANDLER = f"""
define ptr @handler(ptr %frame) nounwind {{
entry:
  %extension.at = getelementptr i8, ptr %frame, i64 8
  %extension = load ptr, ptr %extension.at
  %plain = icmp eq ptr %extension, null
  br i1 %plain, label %call, label %extended
extended:
  %type.at = getelementptr i8, ptr %extension, i64 8
  %type = load i32, ptr %type.at
  %asked = icmp eq i32 %type, 1
  br i1 %asked, label %describe, label %call
describe:
  %metadata.at = getelementptr i8, ptr %extension, i64 24
  %metadata = load ptr, ptr %metadata.at
  %version = getelementptr i8, ptr %metadata, i64 8
  store <{{i64, ptr, i32, i32, i32}}> <{{i64 24, ptr null, i32 0, i32 MINOR, i32 0}}>, ptr %version
  ret ptr null
call:
  %count.at = getelementptr i8, ptr %frame, i64 56
  %count = load i64, ptr %count.at
  %arguments.at = getelementptr i8, ptr %frame, i64 72
  %arguments = load ptr, ptr %arguments.at
  %results.at = getelementptr i8, ptr %frame, i64 112
  %results = load ptr, ptr %results.at
  %first = load ptr, ptr %arguments
  %words.at = getelementptr i8, ptr %first, i64 24
  %words = load ptr, ptr %words.at
  %given = getelementptr i8, ptr %words, i64 24
  %operands = alloca [{OPERAND_WORDS} x i64], i64 %count
  br label %loop
loop:
  %i = phi i64 [0, %call], [%next, %loop]
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, %count
  %argument.at = getelementptr ptr, ptr %arguments, i64 %next
  %buffer.at = select i1 %more, ptr %argument.at, ptr %results
  %buffer = load ptr, ptr %buffer.at
  %data.at = getelementptr i8, ptr %buffer, i64 24
  %data = load ptr, ptr %data.at
  %strides.at = getelementptr [{OPERAND_WORDS} x i64], ptr %given, i64 %i
  %strides = load [{OPERAND_WORDS} x i64], ptr %strides.at, align 1
  %operand = getelementptr [{OPERAND_WORDS} x i64], ptr %operands, i64 %i
  store [{OPERAND_WORDS} x i64] %strides, ptr %operand
  store ptr %data, ptr %operand
  br i1 %more, label %loop, label %run
run:
  %head = load {{ptr, i64, i64}}, ptr %words, align 1
  %kernel = extractvalue {{ptr, i64, i64}} %head, 0
  %rows = extractvalue {{ptr, i64, i64}} %head, 1
  %times = extractvalue {{ptr, i64, i64}} %head, 2
  call void %kernel(i64 %rows, i64 %times, ptr %operands)
  ret ptr null
}}"""


@functools.cache
def is_callable_from_xla() -> bool:
    """Registers the handler, unless this JAX has another major version of the interface."""
    header = Path(jax.ffi.include_dir(), "xla", "ffi", "api", "c_api.h")
    version = dict(
        re.findall(r"#define XLA_FFI_API_(MAJOR|MINOR) (\d+)", header.read_text() if header.exists() else "")
    )
    if version.get("MAJOR") != "0":
        return False
    address = load(_HANDLER.replace("MINOR", version["MINOR"]), "handler")
    jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(ctypes.c_void_p(address)), platform="cpu")
    return True


_KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.POINTER(ctypes.c_void_p))
# Never freed, because XLA's compiled functions hold their addresses.
_STAND_INS: list[object] = []


def on_first_call(compile_kernel: Callable[[], int], inputs: int, output_bytes: int) -> int:
    """The address of a stand-in that asks for the kernel's address when XLA calls it."""

    def stand_in(rows: int, times: int, operands: Any) -> None:
        # No exception gets through XLA, not even Ctrl-C. Bytes of all ones leave NaN as the result then.
        ctypes.memset(operands[OPERAND_WORDS * inputs], 0xFF, output_bytes)
        _KERNEL(compile_kernel())(rows, times, operands)

    _STAND_INS.append(callback := _KERNEL(stand_in))
    return ctypes.cast(callback, ctypes.c_void_p).value or 0


def call_from_xla(address: int, inputs: Sequence[Array], shape: tuple[int, ...]) -> Array:
    """For a kernel with one output. Every array is `(rows, times, size)`, with 1 on an axis that it shares."""
    dtype = inputs[0].dtype
    rows, times = np.broadcast_shapes(*(array.shape[:2] for array in inputs))
    words, item = [address, rows, times], dtype.itemsize
    for height, length, width in [*(array.shape for array in inputs), shape]:
        words += [0, (height > 1) * length * width * item, (length > 1) * width * item, item]
    call = jax.ffi.ffi_call(_TARGET, jax.ShapeDtypeStruct(shape, dtype))
    return call(np.array(words, np.int64).view(np.uint32), *inputs)  # type: ignore[return-value]
