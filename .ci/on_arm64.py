"""Runs in the emulated Python of `.ci/arm64`: `on_arm64.py elf|mach-o [COMMAND...]`.

With a command, it runs `tmpinn COMMAND...`. With none, it trains `swingup` and checks its native calls against SciPy.
"""

import ctypes
import platform
import re
import sys

import llvmlite.binding as llvm
import numpy as np

MAGIC = {"elf": b"\x7fELF", "mach-o": b"\xcf\xfa\xed\xfe"}


class MachOLibrary(llvm.JITLibraryBuilder):
    """Mach-O puts an underscore before each C name. A Mac's linker adds it by itself, and Linux's does not."""

    def __init__(self):
        super().__init__()
        self.exports = []

    def add_object_img(self, code):
        process = ctypes.CDLL(None)
        for name in {name.decode() for name in re.findall(rb"(?<=\0)_(\w+)(?=\0)", code)}:
            if hasattr(process, name):
                self.import_symbol(f"_{name}", ctypes.cast(getattr(process, name), ctypes.c_void_p).value)
        return super().add_object_img(code)

    def export_symbol(self, name):
        self.exports.append(name)
        return super().export_symbol(f"_{name}")

    def link(self, linker, name):
        library = super().link(linker, name)
        # The code stays loaded for as long as something holds the library.
        return {symbol: library[f"_{symbol}"] for symbol in self.exports} | {None: library}


def pose_as_apple_silicon():
    """Kernels are then compiled for an M1 and linked as Mach-O. The address layout is still qemu's."""
    llvm.get_process_triple = lambda: "arm64-apple-darwin"
    llvm.get_host_cpu_name = lambda: "apple-m1"
    llvm.get_host_cpu_features = llvm.FeatureMap
    llvm.JITLibraryBuilder = MachOLibrary


def record_objects():
    """The list that will receive every piece of machine code that is linked."""
    objects, add = [], llvm.JITLibraryBuilder.add_object_img
    llvm.JITLibraryBuilder.add_object_img = lambda builder, code: objects.append(code) or add(builder, code)
    return objects


def train_and_call():
    from scipy.integrate import solve_ivp

    from tmpinn.surrogate import Solver, System, train

    system = System.load("swingup")
    phi, horizon = train(system, progress=False), system.horizon
    x0, theta, u = np.array([[3.0, 1.0], [-0.5, -4.0], [1e6, 0.0]]), np.array([1.0, 1.1, 0.05]), np.array([0.5])

    def rates(_, x):
        return system.field.on_arrays(x, theta, u)

    exact = [solve_ivp(rates, (0, horizon), x, rtol=1e-12, atol=1e-10).y[:, -1] for x in x0]
    # The third angle is so large that its sine comes from libm, by a far call.
    for flow in (phi, Solver(system)):
        np.testing.assert_allclose(flow.compile()(x0, theta, horizon, u), exact, atol=5e-3, rtol=0)
    slopes = [flow.compile().jacobians(x0[:2], theta, horizon, u)["u"] for flow in (phi, Solver(system))]
    np.testing.assert_allclose(*slopes, atol=1e-3)
    np.testing.assert_allclose(phi(x0[:2], theta, horizon, u), exact[:2], atol=5e-3)


def main(object_format, *command):
    assert platform.machine() == "aarch64"
    if object_format == "mach-o":
        pose_as_apple_silicon()
    objects = record_objects()
    if command:
        from tmpinn.cli.main import main

        main(list(command))
    train_and_call()
    assert objects and all(code.startswith(MAGIC[object_format]) for code in objects)
    print(f"arm64, {object_format}: swingup trained and ran, on {len(objects)} kernels")


if __name__ == "__main__":
    main(*sys.argv[1:])
