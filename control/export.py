"""The whole controller as one C99 source and its header, rendered from the procedures that `Agent` runs."""

import enum
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..surrogate.export.files import SIGNATURE, c_paths, write_exports
from ..surrogate.export.interface import identifier
from ..surrogate.flow.interface import FlowMap
from ..surrogate.support.files import PathLike
from ..surrogate.symbolic.graph import ZERO, Condition, Node, dot
from ..surrogate.symbolic.procedure import (
    Array,
    Entry,
    Memory,
    Module,
    as_index,
    each,
    finish,
    is_finite,
    largest,
    loop,
    smallest,
    when,
)
from ..surrogate.symbolic.procedure.render_c import Dialect, braced, comment, render_c
from .estimation.belief import first_belief
from .estimation.sensors import Fault
from .plant.plant import plant_of
from .step import Controller


class Trouble(enum.IntFlag):
    """The bits of what `act` returns. Each is a field of `AgentStatus`, but for the last, on which Python raises."""

    STALLED = enum.auto()
    UNMET = enum.auto()
    AT_RISK = enum.auto()
    LEFT_DOMAIN = enum.auto()
    MISSING = enum.auto()
    FROZEN = enum.auto()
    WILD = enum.auto()
    MODEL_ERROR = enum.auto()
    NOT_TOLD = enum.auto()


_MEANINGS = {
    Trouble.STALLED: "the plan could not be improved or simulated",
    Trouble.UNMET: "the plan breaks a constraint",
    Trouble.AT_RISK: "it keeps one by less than the risk asks for",
    Trouble.LEFT_DOMAIN: "outside the trained ranges; the solver took over",
    Trouble.MISSING: "a reading was NaN or infinite",
    Trouble.FROZEN: "a reading has stopped changing",
    Trouble.WILD: "a reading was too far off to be believed",
    Trouble.MODEL_ERROR: "the plant differs from the model",
    Trouble.NOT_TOLD: "a disturbance was never set, and is taken at mid-range",
}


def export_controller(
    flow: FlowMap, path: PathLike, *, known: Mapping[str, float] | None = None, prior: Any = None
) -> list[Path]:
    """Writes `NAME.c` and `NAME.h` for `Agent(flow, known, prior)`. `path` is one of the two, their stem, or a folder.

    export_controller(train(System.load("swingup")), "swing.c", known={"damping": 0})
    """
    name, source, header = c_paths(path, identifier(plant_of(flow).system.name))
    library = _Library(_Entries(Controller(plant_of(flow))), identifier(name), known, prior)
    return write_exports({source: library.source(header.name), header: library.header()})


class _Entries:
    """What `Agent` does in Python around a step, as procedures."""

    def __init__(self, controller: Controller) -> None:
        self.controller, self._planner, self._bank = controller, controller.planner, controller.bank
        task, outputs = controller.plant.task, len(controller.plant.system.outputs)
        controls, shown = len(task.controls), len(task.states) + len(task.parameters)
        self._told = controller.workspace.array("told", len(task.disturbances) + len(task.setpoints))
        entries = {
            "begin": Entry(self._begin),
            "step": Entry(self._step, observation=(outputs,), action=(controls,)),
            "override": Entry(self._override, applied=(controls,)),
            "report": Entry(self._report, values=(shown,), errors=(shown,)),
        }
        if len(self._told):
            entries["tell"] = Entry(self._tell, column=float, values=(None,))
        self.module = Module(controller.workspace, **entries)

    def _begin(self) -> None:
        self.controller.reset(0.0)
        self.controller.estimation.applied[:] = self._planner.action

    def _step(self, observation: Array, action: Array) -> Node:
        estimation, plan, bank = self.controller.estimation, self._planner.status, self._bank
        estimation.observation[:] = observation
        self.controller.step()
        estimation.applied[:] = action[:] = self._planner.action

        def has_fault(kind: Fault) -> Condition:
            return smallest(abs(bank.sensors.faults - int(kind))) < 0.5

        troubles = {
            Trouble.STALLED: plan.stalled.value > 0,
            Trouble.UNMET: largest(plan.unmet) > 0,
            Trouble.AT_RISK: largest(plan.at_risk) > 0,
            Trouble.LEFT_DOMAIN: plan.left_domain.value + bank.outside.value > 0,
            Trouble.MISSING: has_fault(Fault.MISSING),
            Trouble.FROZEN: has_fault(Fault.FROZEN),
            Trouble.WILD: has_fault(Fault.WILD),
            Trouble.MODEL_ERROR: bank.chosen.value > 0,
            Trouble.NOT_TOLD: smallest(self._told[: len(estimation.disturbances)]) < 1,
        }
        return dot(map(int, troubles), [is_so.choose(1, 0) for is_so in troubles.values()])

    def _override(self, applied: Array) -> Node:
        _refuse_unless_finite(applied)
        self.controller.estimation.applied[:] = applied
        return ZERO

    def _tell(self, column: Node, values: Array) -> Node:
        _refuse_unless_finite(values)
        window, last = self._planner.given.forecast, (values.shape[0] - 1).real
        with loop(len(window)) as k:
            window[k, as_index(column)] = values[as_index((k < last).choose(k.real, last))]
        self._told[as_index(column)] = 1
        return ZERO

    def _report(self, values: Array, errors: Array) -> Node:
        bank, task = self._bank, self.controller.plant.task
        n, parameters = len(task.states), slice(bank.sizes.states, bank.sizes.modelled)
        for source, target in (bank.estimate, values), (bank.standard_errors, errors):
            target[:n], target[n:] = source[:n], source[parameters]
        return (bank.delay("dead_time") + bank.delay("lag")) * task.period


def _refuse_unless_finite(values: Array) -> None:
    with when(largest(each(lambda value: ~is_finite(value), values)) > 0):
        finish(-1)


class _Library:
    def __init__(self, entries: _Entries, name: str, known: Mapping[str, float] | None, prior: Any) -> None:
        self._module, self._controller, self._name = entries.module, entries.controller, name
        self._macro, self._plant = name.upper(), entries.controller.plant
        self._settings = Memory(self._module.size)
        self._controller.bank.filters.configure(self._settings, first_belief(self._plant, known, prior))
        self._controller.set_risk(self._settings, self._plant.task.spec.risk)

    def _functions(self) -> list[tuple[str, str, list[str]]]:
        """The prototype, the comment and the body of each."""
        name, macro, inner = self._name, self._macro, f"{self._name}_impl"
        agent, result = f"{name}_agent *agent", ["double result;"]

        def call(entry: str, *arguments: str) -> str:
            return f"{inner}_{entry}({', '.join(['agent->memory', *arguments, '&result'])});"

        def setter(kind: str, first: str) -> tuple[str, str, list[str]]:
            count = f"{macro}_{kind.upper()}S"
            body = [
                f"if (index < 0 || index >= {count} || count < 1) return -1;",
                call("tell", first, "values", "count"),
            ]
            return (
                f"int {name}_set_{kind}({agent}, int index, const double *values, int count)",
                f"Sets one {kind} for the next `count` periods; the last value holds. Only the first\n"
                f"{macro}_PREVIEW values are kept. Returns 0, or else -1 for a bad index, count or value.",
                [*result, *body, "return (int)result;"],
            )

        task = self._plant.task
        return [
            (
                f"void {name}_reset({agent})",
                "Call this first, and for each new episode. It forgets everything, set-points included.",
                [
                    f"for (long i = 0; i < {macro}_MEMORY; ++i) agent->memory[i] = 0;",
                    f"for (unsigned long i = 0; i < sizeof {name}_settings / sizeof *{name}_settings; ++i)",
                    f"    agent->memory[{name}_settings[i].place] = {name}_settings[i].value;",
                    f"{inner}_begin(agent->memory);",
                ],
            ),
            (
                f"int {name}_act({agent}, const double *observation, double *action)",
                "Call this once a period, with NAN for a missing reading. The action is always finite and within its\n"
                "limits. Returns 0 if the status is ok, and else the sum of the flags above.",
                [*result, call("step", "observation", "action"), "return (int)result;"],
            ),
            (
                f"int {name}_set_applied({agent}, const double *applied)",
                "Before act, if the plant got another input than the last action. Returns 0, or -1 if not finite.",
                [*result, call("override", "applied"), "return (int)result;"],
            ),
            *([setter("disturbance", "index")] if task.disturbances else []),
            *([setter("setpoint", f"{macro}_DISTURBANCES + index")] if task.setpoints else []),
            (
                f"double {name}_estimate({agent}, double *values, double *standard_errors)",
                f"Fills {macro}_STATES + {macro}_PARAMETERS values and standard errors. Returns the sum of the\n"
                "dead time and the lag that the observations show and the model lacks.",
                [*result, call("report", "values", "standard_errors"), "return result;"],
            ),
        ]

    def header(self) -> str:
        system, task, macro = self._plant.system, self._plant.task, self._macro
        lists = {
            "OUTPUTS": system.outputs,
            "INPUTS": system.controls,
            "DISTURBANCES": system.disturbances,
            "SETPOINTS": list(task.spec.setpoints),
            "STATES": system.states,
            "PARAMETERS": system.parameters,
        }
        about = [
            f"{SIGNATURE} The controller of {system.name}: estimator, risk margins and planner.",
            system.spec.description,
            "",
            *(f"{kind.lower():13} {', '.join(names)}" for kind, names in lists.items() if names),
            "",
            f"An agent takes {8 * self._module.size:,} bytes. There is no heap, no recursion and no other state,",
            "so a copy of an agent goes on like the original. Link with -lm, and do not compile with -ffast-math.",
        ]
        sizes = {kind: len(names) for kind, names in lists.items()}
        numbers = {"PERIOD": task.period, "PREVIEW": self._controller.planner.stages + 1, "MEMORY": self._module.size}
        lines = [
            comment("\n".join(about)),
            f"#ifndef TMPINN_{macro}_H\n#define TMPINN_{macro}_H\n",
            '#ifdef __cplusplus\nextern "C" {\n#endif\n',
            *(f"#define {macro}_{key} {value}" for key, value in (sizes | numbers).items()),
            "",
            *(f"#define {macro}_{flag.name} {flag.value} /* {meaning} */" for flag, meaning in _MEANINGS.items()),
            "",
            braced("typedef struct", [f"double memory[{macro}_MEMORY];"]) + f" {self._name}_agent;\n",
            *(f"{comment(remark)}\n{prototype};\n" for prototype, remark, _ in self._functions()),
            "#ifdef __cplusplus\n}\n#endif\n\n#endif\n",
        ]
        return "\n".join(lines)

    def source(self, header: str) -> str:
        values, literal = self._settings.values, Dialect().literal
        settings = [f"{{{place}, {literal(values[place])}}}," for place in np.flatnonzero(values)]
        parts = [
            comment(f"{SIGNATURE} See {header}."),
            f'#include "{header}"\n\n#include <math.h>',
            render_c(self._module, f"{self._name}_impl"),
            "/* The prior, the bounds and the risk. */\n"
            + braced(f"static const struct {{ long place; double value; }} {self._name}_settings[] =", settings)
            + ";",
            *(braced(prototype, body) for prototype, _, body in self._functions()),
        ]
        return "\n\n".join(parts) + "\n"
