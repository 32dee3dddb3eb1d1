"""Every public object survives `copy.deepcopy` and `pickle`, as the arguments of worker processes must on a Mac."""

import copy
import functools
import pickle
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from reference import load

import tmpinn.envs
from tmpinn import control, surrogate
from tmpinn.surrogate import Solver, Surrogate, System, train

CALL = np.array([3.0, 1.0]), np.array([1.0, 1.1, 0.05]), 0.05, np.array([0.5])
SEEN = np.array([-1.0, 0.0, 0.0])
TIMES = np.linspace(0, 4, 30)
DATA = {"t": TIMES, "x": 5 * np.exp(-0.7 * TIMES) + np.random.default_rng(0).normal(0, 0.05, 30)}
DECAY = System({"x": "-k*x"}, states={"x": (1, 9)}, parameters={"k": (0.1, 2)})
ROOT = Path(__file__).resolve().parents[2]
PETAB = ROOT.parent / "shared/petab/suite/v1/0001/_0001.yaml"


@functools.cache
def phi():
    return train(System.load("swingup"), progress=False)


@functools.cache
def fitted():
    return control.fit(DECAY, DATA, progress=False)


def petab():
    return after(control.load_petab(PETAB), lambda problem: problem.log_likelihood())


def after(thing, use):
    """An object in mid-use, since a fresh one has little state to lose."""
    use(thing)
    return thing


def act(agent):
    return [agent.act(SEEN) for _ in range(3)]


def solve(mpc):
    return mpc.solve(*CALL[:2])


def update(estimator):
    estimator.update(SEEN, CALL[3])
    return [*estimator.state, *estimator.parameters.values()]


def step(env):
    return env.step(np.zeros(env.action_space.shape, np.float32))[0]


def started(env):
    env.reset(seed=0)
    return after(env, step)


def call(flow):
    return np.asarray(flow(*CALL))


def message(error):
    return [type(error).__name__, str(error)]


# How to make each object, and how to use it.
OBJECTS = {
    "System": (lambda: System.load("swingup"), lambda system: Solver(system).compile()(*CALL)),
    "Surrogate": (lambda: after(phi(), call), call),
    "Solver": (lambda: after(Solver(System.load("swingup")), call), call),
    "FlowMap": (lambda: after(phi().compile(), call), call),
    "Evolution": (lambda: load("transport"), lambda model: [repr(model), model.to_dict()]),
    "Field": (lambda: Surrogate.load(ROOT / "tests/format1/transport.tmpinn"), lambda field: field(0.1, 0.2, [3.0])),
    "Agent": (lambda: after(control.Agent(phi()), act), act),
    "MPC": (lambda: after(control.MPC(phi()), solve), solve),
    "Estimator": (lambda: after(control.Estimator(phi()), update), update),
    "Status": (lambda: after(control.MPC(phi()), solve).status, repr),
    "AgentStatus": (lambda: after(control.Agent(phi()), act).status, repr),
    "Posterior": (lambda: control.sample(DECAY, DATA, 400, progress=False), lambda result: result.draws.to_numpy()),
    "PetabProblem": (petab, lambda problem: problem.log_likelihood()),
    "Episode": (lambda: control.run_episodes(phi(), steps=3)[0], lambda episode: episode.actions),
    "FitResult": (fitted, lambda result: result.curves()["high"].to_numpy()),
    "Prior": (lambda: control.load_prior(fitted()), lambda prior: prior.values),
    "Discovery": (lambda: control.discover(DATA, progress=False), lambda result: result.to_dict()),
    "ModelEnv": (lambda: started(gymnasium.make("tmpinn/Pendulum-v0")), step),
    "ModelVectorEnv": (lambda: started(tmpinn.envs.ModelVectorEnv("swingup", 2)), step),
    **{
        name: (functools.partial(getattr(surrogate, name), "the cause"), message)
        for name in ("InputError", "DomainError", "TrainingError", "SolverError")
    },
}


@pytest.fixture(scope="module")
def pickles():
    """By name: the pickled object, a deep copy of it, and what the original did afterwards."""
    found = {}
    for name, (make, use) in OBJECTS.items():
        if name == "PetabProblem" and not PETAB.exists():
            continue
        original = make()
        found[name] = pickle.dumps(original), copy.deepcopy(original), use(original)
    return found


def test_every_public_class_is_listed():
    public = {name for package in (surrogate, control, tmpinn.envs) for name in package.__all__ if name[0].isupper()}
    assert public <= OBJECTS.keys()


def test_copies_go_on_like_the_original_here_and_in_a_fresh_process(pickles, tmp_path):
    for name, (pickled, deep_copy, expected) in pickles.items():
        for twin in (deep_copy, pickle.loads(pickled)):
            np.testing.assert_equal(OBJECTS[name][1](twin), expected, name)
    script = f"""
import pickle, runpy, sys
sys.path.append({str(ROOT / "tests")!r})
twins = {{name: pickle.loads(pickled) for name, pickled in pickle.load(sys.stdin.buffer).items()}}
objects = runpy.run_path({__file__!r})["OBJECTS"]
pickle.dump({{name: objects[name][1](twin) for name, twin in twins.items()}}, sys.stdout.buffer)
"""
    sent = pickle.dumps({name: pickled for name, (pickled, *_) in pickles.items()})
    done = subprocess.run([sys.executable, "-c", script], input=sent, stdout=subprocess.PIPE, cwd=tmp_path, check=True)
    for name, result in pickle.loads(done.stdout).items():
        np.testing.assert_equal(result, pickles[name][2], name)
