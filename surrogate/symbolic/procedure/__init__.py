"""Procedures: named arrays, loops, branches and calls around the scalar graph, written in plain Python.

    work = Workspace()
    path = work.array("path", 10, 2)

    def simulate(matrix: Array) -> Node:
        with loop(9) as k:
            path[k + 1] = matrix @ path[k]
            with when(total(path[k + 1] ** 2) > 1e6):
                leave()
        return path[9, 0]

    module = Module(work, simulate=Entry(simulate, matrix=(2, 2)))

The Python runs once, to record statements. `interpreter` runs those in NumPy, `native.executable` in machine code,
and `render_c` writes them as C99. All data is float64, and nothing is allocated while they run.
"""

from ..graph import Condition, is_finite, is_nan
from .arrays import Array, Workspace, local, scratch, table
from .calls import evaluate, procedure, run
from .index import Index
from .module import Entry, Memory, Module
from .tensors import Tensor, each, largest, outer, smallest, total
from .tracing import (
    ProcedureError,
    accumulate,
    as_index,
    finish,
    leave,
    loop,
    next_pass,
    otherwise,
    vector_loop,
    when,
)

__all__ = [
    "Array",
    "Condition",
    "Entry",
    "Index",
    "Memory",
    "Module",
    "ProcedureError",
    "Tensor",
    "Workspace",
    "accumulate",
    "as_index",
    "each",
    "evaluate",
    "finish",
    "is_finite",
    "is_nan",
    "largest",
    "leave",
    "local",
    "loop",
    "next_pass",
    "otherwise",
    "outer",
    "procedure",
    "run",
    "scratch",
    "smallest",
    "table",
    "total",
    "vector_loop",
    "when",
]
