"""Synthetic fits that are hard in different ways. Their data come from SciPy, not from tmpinn's solver."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.integrate import odeint

from tmpinn.surrogate import System
from tmpinn.surrogate.model.scope import CLOCK
from tmpinn.surrogate.symbolic.graph import Function


@dataclass
class Case:
    """`truth` holds the parameters and then the starting state. `scatter` is the noise, as a share of each output's
    standard deviation. With `drift`, the parameters wander by that share, so that the model fits only roughly."""

    equations: dict
    tables: dict
    truth: list
    times: np.ndarray
    scatter: float = 0.1
    drift: float = 0.0
    drive: object = None
    options: dict = field(default_factory=dict)

    @property
    def system(self):
        return System(self.equations, t0=0, **self.tables)

    def data(self, seed=0):
        system, random = self.system, np.random.default_rng(seed)
        count, clock = len(system.parameters), np.union1d(0, self.times)
        inputs = np.reshape(self.drive(clock, random) if self.drive else [], (-1, len(clock))).T
        nodes = [*system.x[: len(system.states)], *system.p, CLOCK]
        rates = Function(nodes, system.rates[: len(system.states)])
        outputs = Function(nodes, list(system.output_nodes.values()))
        theta, states, wander = np.array(self.truth[:count]), [self.truth[count:]], np.zeros(count)
        for i in range(len(clock) - 1):
            wander = 0.9 * wander + 0.44 * self.drift * random.normal(size=count)
            slope = (inputs[i + 1] - inputs[i]) / (clock[i + 1] - clock[i]) * (self.options.get("inputs") == "linear")
            wandered = theta * np.exp(wander)

            def field(x, t, p=wandered, u=inputs[i], slope=slope, begin=clock[i]):
                return rates.on_arrays(np.concatenate([x, p, u + slope * (t - begin), [t]])[:, None])[:, 0]

            states.append(odeint(field, states[-1], clock[i : i + 2], rtol=1e-7, atol=1e-12, mxstep=10**5)[1])
        clean = outputs.on_arrays(np.column_stack([states, np.tile(theta, (len(clock), 1)), inputs, clock]).T).T
        errors = self.scatter * random.normal(size=clean.shape)
        noisy = {
            "additive": lambda: clean + errors * clean.std(axis=0),
            "log": lambda: clean * np.exp(errors),
            "poisson": lambda: random.poisson(np.maximum(clean, 0)),
        }[self.options.get("noise", "additive")]()
        frame = pd.DataFrame(np.column_stack([clock, noisy, inputs]), columns=["t", *system.outputs, *system.inputs])
        return frame[-len(self.times) :]


def ranges(**given):
    return {"parameters": given}


def steps(every, low, high):
    return lambda t, random: random.uniform(low, high, len(t)).repeat(every)[: len(t)]


def tones(size, highest):
    def drive(t, random):
        return size * np.sin(np.outer(t, np.linspace(0, highest, 30)[1:]) + random.uniform(0, 7, 29)).mean(axis=1)

    return drive


PREDATION = {"x": "a*x - b*x*y", "y": "d*x*y - c*y"}
WIDE = ranges(a=(0.05, 5), b=(0.001, 0.5), c=(0.05, 5), d=(0.001, 0.5)) | {"states": {"x": (1, 150), "y": (1, 100)}}
CYCLE = [0.55, 0.028, 0.8, 0.024, 33, 6]
ONLY_X = {"outputs": {"x": "x"}}
SWING = {"x": "v", "v": "-w^2*sin(x) - c*v"}
SWING_RANGES = ranges(w=(0.5, 30), c=(0, 1)) | {"states": {"x": (-3, 3), "v": (-10, 10)}} | ONLY_X
RELAXATION = {"x": "v", "v": "mu*(1 - x^2)*v - k*x"}
ROBERTSON = {"A": "-k1*A + k3*B*C", "B": "k1*A - k3*B*C - k2*B^2", "C": "k2*B^2"}

CASES = {
    "long: 30 predation cycles": Case(PREDATION, WIDE, CYCLE, np.arange(300.0), 0.25),
    "long: 2.5 samples a cycle": Case(PREDATION, WIDE, CYCLE, np.cumsum(np.resize([3.1, 5.3, 4.2, 3.7], 50))),
    "long: predator hidden": Case(
        PREDATION, WIDE | ONLY_X | {"initial": {"y": 6}}, CYCLE, np.arange(200.0), 0.15, options={"noise": "log"}
    ),
    "long: 150 swings, speed hidden": Case(SWING, SWING_RANGES, [6.3, 0.02, 1.5, 0], np.arange(1500) / 10),
    "long: swings in heavy noise": Case(SWING, SWING_RANGES, [4.1, 0.01, 0.5, 0], np.arange(1000) / 10, 1.0),
    "long: swings, sparse and irregular": Case(
        SWING, SWING_RANGES, [11, 0.03, 0.6, 0], np.sort(np.random.default_rng(0).uniform(0, 40, 80))
    ),
    "long: coupled masses, one seen": Case(
        {"x": "v", "v": "-k1*x - k*(x - y) - c*v", "y": "w", "w": "-k2*y - k*(y - x) - c*w"},
        ranges(k1=(1, 100), k2=(1, 100), k=(0.1, 20), c=(0, 0.5))
        | {"states": {"x": (-2, 2)}, "initial": {"v": 0, "y": 0, "w": 0}}
        | ONLY_X,
        [20, 26, 3, 0.03, 1, 0, 0, 0],
        np.arange(600) / 10,
    ),
    "long: FitzHugh-Nagumo": Case(
        {"x": "c*(x - x^3/3 + r)", "r": "-(x - a + b*r)/c"},
        ranges(a=(-1, 1), b=(-1, 1), c=(0.5, 10)) | {"states": {"x": (-3, 3), "r": (-2, 2)}} | ONLY_X,
        [0.2, 0.2, 3, -1, 1],
        np.arange(400) / 2,
        0.3,
    ),
    "long: chaos": Case(
        {"x": "s*(y - x)", "y": "x*(r - z) - y", "z": "x*y - b*z"},
        ranges(s=(1, 30), r=(5, 60), b=(0.5, 8)) | {"states": {"x": (-20, 20), "y": (-30, 30), "z": (0, 50)}} | ONLY_X,
        [10, 28, 8 / 3, -8, 7, 27],
        np.arange(200) / 20,
    ),
    "misfit: 90 years of drifting cycles": Case(PREDATION, WIDE, CYCLE, np.arange(91.0), 0.3, 0.25),
    "misfit: the same, log noise": Case(PREDATION, WIDE, CYCLE, np.arange(91.0), 0.3, 0.25, options={"noise": "log"}),
    "misfit: drifting swings": Case(SWING, SWING_RANGES, [6.3, 0.02, 1, 0], np.arange(800) / 10, 0.1, 0.05),
    "minima: unknown forcing frequency": Case(
        {"x": "-k*x + A*sin(w*t + phase)"},
        ranges(k=(0.05, 5), A=(0, 10), w=(0.1, 10), phase=(-3.15, 3.15)) | {"states": {"x": (-5, 5)}},
        [0.7, 2, 3.7, 1, 0],
        np.arange(300) / 4,
        0.3,
    ),
    "minima: seasonal epidemic": Case(
        {"S": "0.02*(1 - S) - b*(1 + e*cos(2*pi*t))*S*I", "I": "b*(1 + e*cos(2*pi*t))*S*I - 50*I"},
        ranges(b=(200, 2000), e=(0, 0.4), rho=(1e4, 1e7))
        | {"states": {"S": (0.02, 0.2), "I": (1e-6, 1e-2)}, "outputs": {"cases": "rho*I"}},
        [800, 0.08, 5e5, 0.065, 2e-4],
        np.arange(260) / 26,
        options={"noise": "poisson"},
    ),
    "minima: a switch at an unknown time": Case(
        {"S": "-b*(1 - cut/(1 + exp(-4*(t - when))))*S*I", "I": "b*(1 - cut/(1 + exp(-4*(t - when))))*S*I - g*I"},
        ranges(b=(0.1, 2), g=(0.05, 1), cut=(0, 1), when=(0, 100))
        | {"states": {"I": (1e-7, 1e-2)}, "initial": {"S": 1}, "outputs": {"I": "I"}},
        [0.45, 0.2, 0.7, 35, 1, 1e-5],
        np.arange(100.0),
    ),
    "hidden: repressilator": Case(
        {f"m{i}": f"a/(1 + p{(i + 2) % 3}^n) + a0 - m{i}" for i in range(3)}
        | {f"p{i}": f"b*(m{i} - p{i})" for i in range(3)},
        ranges(a=(10, 2000), a0=(0, 10), n=(1, 4), b=(0.1, 20))
        | {"initial": {"m0": 0, "m1": 0, "m2": 0, "p0": 2, "p1": 1, "p2": 3}, "outputs": {"m0": "m0"}},
        [1000, 1, 2, 5, 0, 0, 0, 2, 1, 3],
        np.arange(1, 60.0),
    ),
    "hidden: Goodwin": Case(
        {"x": "a/(1 + z^10) - k1*x", "y": "x - k2*y", "z": "y - 0.15*z"},
        ranges(a=(0.01, 10), k1=(0.01, 1), k2=(0.01, 1))
        | {"states": {"x": (0, 1), "y": (0, 1), "z": (0.1, 5)}}
        | ONLY_X,
        [1, 0.1, 0.12, 0.1, 0.25, 2.5],
        np.arange(150) * 2.0,
    ),
    "hidden: viral load over decades": Case(
        {"T": "-b*T*V", "I": "b*T*V - d*I", "V": "p*I - c*V"},
        ranges(b=(1e-8, 1e-2), d=(0.1, 20), p=(1e-4, 10), c=(0.1, 30))
        | {"states": {"V": (1e-4, 100)}, "initial": {"T": 4e8, "I": 0}, "outputs": {"V": "V"}},
        [2.7e-5, 4, 0.012, 3, 4e8, 0, 0.093],
        np.arange(1, 17) / 2,
        0.3,
        options={"noise": "log"},
    ),
    "hidden: a chain of ten": Case(
        {"x0": "-flow0"} | {f"x{i}": f"flow{i - 1} - flow{i}" for i in range(1, 10)},
        ranges(**{f"k{i}": (0.01, 10) for i in range(10)})
        | {"definitions": {f"flow{i}": f"k{i}*x{i}/(1 + x{i})" for i in range(10)}}
        | {
            "initial": {f"x{i}": 2 * (i == 0) for i in range(10)},
            "outputs": {f"x{i}": f"x{i}" for i in (1, 3, 5, 7, 9)},
        },
        [1, 0.5, 2, 0.3, 1.5, 0.8, 3, 0.4, 1, 0.6, 2, *[0] * 9],
        np.arange(1, 41.0),
        0.03,
    ),
    "bound: a rate of zero": Case(
        {"x": "-(2*k2 - k1*y/((k2 + k5)*x + y) + k3 + k4)*x", "y": "k1*x*(k2*x - y)/((k2 + k5)*x + y) + k3*x"}
        | {"z": "k1*x*(y + k5*x)/((k2 + k5)*x + y) + k4*x"},
        ranges(**{f"k{i}": (0, 20) for i in range(1, 6)}) | {"initial": {"x": 1, "y": 0, "z": 0}},
        [1.78, 2.17, 1.86, 1.8, -0.3, 1, 0, 0],
        np.linspace(0, 1.1, 17),
    ),
    "bound: the truth lies outside": Case(
        PREDATION, WIDE | {"parameters": WIDE["parameters"] | {"a": (0.05, 0.4)}}, CYCLE, np.arange(60.0)
    ),
    "bound: a tank that runs dry": Case(
        {"x": "-k*sqrt(max(x, 0))"}, ranges(k=(0, 5)) | {"states": {"x": (0, 20)}}, [0.4, 9], np.arange(25.0), 0.03
    ),
    "stiff: Robertson": Case(
        ROBERTSON,
        ranges(k1=(1e-3, 1), k2=(1e5, 1e9), k3=(1e2, 1e6)) | {"initial": {"A": 1, "B": 0, "C": 0}},
        [0.04, 3e7, 1e4, 1, 0, 0],
        np.logspace(-4, 5, 28),
        0.05,
        options={"noise": "log"},
    ),
    "stiff: Robertson, ranges from zero": Case(
        ROBERTSON,
        ranges(k1=(0, 1), k3=(0, 1e6))
        | {"constants": {"k2": 3e7}, "initial": {"A": 1, "B": 0, "C": 0}, "outputs": {"A": "A"}},
        [0.04, 1e4, 1, 0, 0],
        np.logspace(0, 5, 12),
        0.02,
    ),
    "stiff: enzyme": Case(
        {"S": "-kf*(0.1 - C)*S + 1000*C", "C": "kf*(0.1 - C)*S - (1000 + kc)*C", "P": "kc*C"},
        ranges(kf=(10, 1e5), kc=(0.1, 100)) | {"initial": {"S": 2, "C": 0, "P": 0}, "outputs": {"P": "P"}},
        [2000, 10, 2, 0, 0],
        np.arange(1, 31) / 6,
        0.02,
    ),
    "stiff: relaxation oscillator": Case(
        RELAXATION,
        ranges(mu=(10, 1000), k=(0.2, 5)) | {"states": {"x": (1.1, 3)}, "initial": {"v": 0}} | ONLY_X,
        [100, 1, 2, 0],
        np.arange(160) * 5.0,
        0.05,
        options={"fixed": {"k": 1}},
    ),
    "stiff: Oregonator": Case(
        {"x": "s*(y - x*y + x - q*x^2)", "y": "(z - y - x*y)/s", "z": "w*(x - z)"},
        ranges(s=(20, 200), q=(1e-6, 1e-4), w=(0.05, 1)) | {"initial": {"x": 1, "y": 2, "z": 3}},
        [77.27, 8.375e-6, 0.161, 1, 2, 3],
        np.arange(1, 91) * 8.0,
        options={"noise": "log"},
    ),
    "inputs: driven Duffing": Case(
        {"x": "v", "v": "g*u - c*v - k*x - k3*x^3"},
        ranges(g=(1e4, 1e6), c=(1, 300), k=(1e4, 1e6), k3=(0, 5e6))
        | {"states": {"x": (-0.3, 0.3), "v": (-100, 100)}, "inputs": {"u": (-1, 1)}}
        | ONLY_X,
        [1.9e5, 42, 1.85e5, 7e5, 0, 0],
        np.arange(2000) / 610,
        0.02,
        drive=tones(0.3, 900),
        options={"inputs": "linear"},
    ),
    "inputs: dry friction": Case(
        {"x": "v", "v": "(u - fv*v - fc*tanh(v/0.01) - offset)/m"},
        ranges(m=(10, 300), fv=(10, 500), fc=(0, 50), offset=(-10, 10))
        | {"initial": {"x": 0, "v": 0}, "inputs": {"u": (-150, 150)}}
        | ONLY_X,
        [95, 200, 20, -3, 0, 0],
        np.arange(1000) / 50,
        0.02,
        drive=steps(25, -100, 100),
    ),
    "inputs: a reactor near ignition": Case(
        {"c": "1 - c - r", "T": "350 - T + H*r + U*(u - T)"},
        ranges(k=(0.05, 20), E=(3000, 15000), H=(50, 400), U=(0.5, 5))
        | {"definitions": {"r": "k*exp(E*(1/350 - 1/T))*c"}, "inputs": {"u": (290, 310)}}
        | {"states": {"c": (0, 1), "T": (300, 400)}, "outputs": {"T": "T"}},
        [1, 8750, 209, 2.09, 0.88, 324],
        np.arange(400) / 10,
        0.05,
        drive=steps(20, 292, 306),
    ),
}
