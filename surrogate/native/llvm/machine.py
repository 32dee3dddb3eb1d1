"""Turns LLVM IR into code that this processor runs, by way of the cache."""

import functools
import hashlib
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from ...support.cache import cached, cached_data

# LLVM's older linker scatters a module's sections and makes no stubs for far calls, which aborts code that expects
# them near. JITLink does neither. Windows lacks it, so code there assumes nothing about distances.
_JIT_LINK = sys.platform != "win32"
_CODE_MODEL = "small" if _JIT_LINK else "jitdefault"
_LOCK = threading.Lock()
# Never unloaded, because callers hold bare addresses.
_LOADED: dict[str, llvm.ResourceTracker] = {}


@functools.cache
def _processor() -> tuple[str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:
        features = ""
    return llvm.get_host_cpu_name(), features


def register_bits() -> int:
    features = _processor()[1].split(",")
    return 512 if "+avx512f" in features else 256 if "+avx" in features else 128


def cached_listing(key: str | None, build: Callable[[], Any]) -> Any:
    """Generated code as plain data, through the cache. It depends on the processor only by its registers' width."""
    return cached_data("listings", key and f"{register_bits()} {key}", build)


@functools.cache
def _machine(level: int) -> llvm.TargetMachine:
    name, features = _processor()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(name, features, opt=level, reloc="pic", codemodel=_CODE_MODEL, jit=True)


@functools.cache
def _linker() -> llvm.LLJIT:
    _processor()
    return llvm.create_lljit_compiler(use_jit_link=_JIT_LINK)


def _object_code(ir: str, level: int, has_locals: bool) -> bytes:
    machine = _machine(level)
    module = llvm.parse_assembly(ir)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # No other pass over the IR pays for itself: the graph is already simplified, and the vectors are explicit.
    if has_locals:
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return machine.emit_object(module)


def load(ir: str, symbol: str, quick: bool = False) -> int:
    """The address of a function of the module."""
    return load_all(ir, [symbol], quick)[0]


def load_all(ir: str, symbols: Sequence[str], quick: bool = False, has_locals: bool = False) -> list[int]:
    """`has_locals` asks to move variables from the stack into registers."""
    level = 0 if quick else 2
    target = f"{llvmlite.__version__}{llvm.get_process_triple()}{_processor()}{_CODE_MODEL}{level}"
    key = hashlib.sha256(f"{target}{ir}".encode()).hexdigest()
    with _LOCK:
        if key not in _LOADED:
            code = cached("kernels", key, lambda: _object_code(ir, level, has_locals), by_source=False)
            library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
            for symbol in symbols:
                library.export_symbol(symbol)
            _LOADED[key] = library.link(_linker(), key)
        return [_LOADED[key][symbol] for symbol in symbols]
