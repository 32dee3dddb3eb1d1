"""The ways to compute a flow map that `flow.py` compares.

Each method lists its `settings` from loose to tight. `method.prepare(setting, job, x0, theta)` gives a
call that waits for its result, and `method.states(result)` lays that out as phi does. The jobs:

    end        the state at the horizon
    path       the states at 100 even times
    jacobian   the state at the horizon, and its derivative in theta
    gradient   the gradient in theta of the sum of the squared end points (JAX only)
"""

import functools
import math

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import optimistix
from flow_classical import fixed_steps

from tmpinn.surrogate import Solver
from tmpinn.surrogate.support.devices import float64
from tmpinn.surrogate.symbolic.calculus import jacobian
from tmpinn.surrogate.symbolic.graph import Function, dot, variables
from tmpinn.surrogate.symbolic.jax_operations import JAX
from tmpinn.surrogate.symbolic.operations import ARITHMETIC, ELEMENTARY

ROWS, POINTS = 4096, 100
STEP_COUNTS = sorted({round(1.02**k) for k in range(465)})
TOLERANCES = [10 ** (-k / 4) for k in range(4, 41)]
# Several times faster on these systems than diffrax's default root finder.
CHORD = diffrax.with_stepsize_controller_tols(optimistix.Chord)()


def times_of(system, job):
    return np.linspace(0, system.horizon, POINTS + 1)[1:] if job == "path" else system.horizon


class Method:
    """A method with several `variants` is timed in each, and the fastest counts.

    It is timed on at most `most_rows`: a larger batch is best given to it in pieces of that size.
    """

    settings, variants, most_rows = (None,), ({},), math.inf

    def __init__(self, phi, stiff):
        self.phi, self.system, self.stiff = phi, phi.system, stiff

    def states(self, result):
        return np.asarray(result)


class Compiled(Method):
    def prepare(self, setting, job, x0, theta):
        fast, t = self.flow(setting), times_of(self.system, job)
        if len(x0) == 1:
            x0, theta = x0[0], theta[0]
        return (lambda: fast.jacobians(x0, theta, t, wrt="theta")) if job == "jacobian" else lambda: fast(x0, theta, t)


class NativeSurrogate(Compiled):
    name = "Surrogate, native"

    def flow(self, _):
        return self.phi.compile()


class NativeSolver(Compiled):
    name, settings, most_rows = "Solver, native", TOLERANCES, 65_536

    def flow(self, rtol):
        return Solver(self.system, rtol, rtol * np.array(self.phi.report.spans), self.stiff).compile()


class NativeRK4(Compiled):
    name, settings, most_rows = "RK4, native", STEP_COUNTS, 65_536

    def flow(self, steps):
        return fixed_steps(self.phi, "RK4", steps).compile()


class NativeRosenbrock(Compiled):
    name, settings = "Rosenbrock, native", STEP_COUNTS

    def flow(self, steps):
        return fixed_steps(self.phi, "RODAS4", steps).compile()


def hermite(s, h, before, slope_before, after, slope_after):
    rise = after - before
    return before + s * (rise + (s - 1) * ((1 - 2 * s) * rise + h * ((s - 1) * slope_before + s * slope_after)))


class Jitted(Method):
    """`solve(x0, theta, setting, t)` takes and gives arrays with their variables on the given `axis`."""

    axis = -1

    def prepare(self, setting, job, x0, theta, **variant):
        arrays = [jnp.asarray(np.ascontiguousarray(np.moveaxis(array, -1, self.axis))) for array in (x0, theta)]
        if isinstance(setting, float):
            arrays, setting = [*arrays, jnp.asarray(setting, arrays[0].dtype)], None
        function = self._function(job, setting, **variant)
        return lambda: jax.block_until_ready(function(*arrays))

    @functools.cache  # noqa: B019
    def _function(self, job, steps, **variant):
        def function(x0, theta, setting=steps):
            def solve(theta):
                return self.solve(x0, theta, setting, job, **variant)

            if job == "gradient":
                return jax.grad(lambda theta: jnp.square(solve(theta)).sum())(theta)
            if job == "jacobian":
                seeds = jnp.expand_dims(jnp.eye(theta.shape[self.axis]), 1 if self.axis else 2)
                along = jax.vmap(lambda seed: jax.jvp(solve, (theta,), (seed + 0 * theta,)), out_axes=(None, 0))
                return along(seeds)
            return solve(theta)

        return jax.jit(function)


class JaxSurrogate(Jitted):
    name = "Surrogate, JAX"

    def solve(self, x0, theta, _, job):
        return self.phi(x0, theta, times_of(self.system, job))


class JaxRK4(Jitted):
    """The batch is on the last axis. Which layout of the states XLA prefers depends on the system."""

    name, settings, axis, most_rows = "RK4, JAX", STEP_COUNTS, 0, ROWS
    variants = ({"stacked": False}, {"stacked": True})

    def solve(self, x0, theta, steps, job, stacked=False):
        h, fixed, pack = self.system.horizon / steps, tuple(theta), jnp.stack if stacked else tuple

        def rates(x):
            return pack([jnp.broadcast_to(rate, x[0].shape) for rate in self.system.field([*x, *fixed], JAX)])

        def step(x, _):
            stages = [rates(x)]
            for length in (h / 2, h / 2, h):
                stages.append(rates(jax.tree.map(lambda x, k, length=length: x + length * k, x, stages[-1])))
            new = jax.tree.map(lambda x, a, b, c, d: x + h / 6 * (a + 2 * (b + c) + d), x, *stages)
            return new, jnp.stack(list(new)) if job == "path" else None

        if job == "path" and steps >= 5 * POINTS:
            return self._landing(step, pack(list(x0)), steps)
        last, kept = jax.lax.scan(step, pack(list(x0)), length=steps)
        if job != "path":
            return jnp.stack(list(last))
        x = jnp.moveaxis(jnp.concatenate([x0[None], kept]), 1, 0)
        slopes, places = jnp.stack(list(rates(x))), times_of(self.system, job) / h
        i = np.minimum(places.astype(int), steps - 1)
        return hermite((places - i)[:, None], h, x[:, i], slopes[:, i], x[:, i + 1], slopes[:, i + 1])

    def prepare(self, steps, job, *arrays, **variant):
        """Where steps are many, they land on the times, and only those states are kept."""
        landing = job == "path" and steps >= 5 * POINTS
        return super().prepare(math.ceil(steps / POINTS) * POINTS if landing else steps, job, *arrays, **variant)

    def _landing(self, step, x, steps):
        def leg(x, _):
            x = jax.lax.fori_loop(0, steps // POINTS, lambda _, x: step(x, None)[0], x)
            return x, jnp.stack(list(x))

        return jnp.moveaxis(jax.lax.scan(leg, x, length=POINTS)[1], 1, 0)

    def states(self, result):
        return np.asarray(result).T


class Diffrax(Jitted):
    settings = TOLERANCES

    def __init__(self, phi, stiff):
        super().__init__(phi, stiff)
        self.name, self.most_rows = ("diffrax Kvaerno5", 512) if stiff else ("diffrax Tsit5", ROWS)

    def prepare(self, tol, job, x0, theta):
        """Kvaerno5's iterations stall in float32, so it gets float64."""
        if not self.stiff:
            return super().prepare(tol, job, x0, theta)
        with float64():
            call = super().prepare(tol, job, x0.astype(float), theta.astype(float))

        def in_float64():
            with float64():
                return call()

        return in_float64

    def solve(self, x0, theta, tol, job):
        # A tight bound on the steps keeps the buffers of reverse mode small.
        most_steps, system = 1024 if self.stiff else 64, self.system
        term = diffrax.ODETerm(lambda _, x, p: jnp.stack(system.field([*x, *p], JAX)))
        solve = functools.partial(
            diffrax.diffeqsolve,
            term,
            diffrax.Kvaerno5(root_finder=CHORD) if self.stiff else diffrax.Tsit5(),
            0.0,
            system.horizon,
            None,
            saveat=diffrax.SaveAt(ts=times_of(system, job)) if job == "path" else diffrax.SaveAt(t1=True),
            stepsize_controller=diffrax.PIDController(tol, tol * min(self.phi.report.spans)),
            adjoint=diffrax.RecursiveCheckpointAdjoint(16) if job == "gradient" else diffrax.ForwardMode(),
            max_steps=most_steps,
            throw=False,
        )
        ys = jax.vmap(lambda x, p: solve(x, p).ys)(x0, theta)
        return ys if job == "path" else ys[:, 0]


def variational(system):
    """The states and their derivatives in theta, and the rates of both."""
    n, count = len(system.x), len(system.p)
    columns = [variables(f"s{j}/", n) for j in range(count)]
    slopes = jacobian(system.rates, [*system.x, *system.p])
    rates = [dot(row[:n], column, row[n + j]) for j, column in enumerate(columns) for row in slopes]
    return Function([*system.x, *(node for column in columns for node in column), *system.p], [*system.rates, *rates])


def field_and_start(system, job, x0):
    if job != "jacobian":
        return system.field, x0
    return variational(system), np.pad(x0, ((0, 0), (0, len(system.x) * len(system.p))))


def operations_of(module, **others):
    return {**ARITHMETIC, **{name: getattr(module, name) for name in ELEMENTARY if hasattr(module, name)}, **others}


class Heyoka(Method):
    """Its tolerance sets only its order. Batches wider than a register spread the cost of a call from Python."""

    name, settings, most_rows = "heyoka", [math.exp(-2 * (order - 1)) * 1.01 for order in range(3, 12)], ROWS
    variants = ({"width": 64}, {"width": 16})

    def prepare(self, tol, job, x0, theta, width=64):
        import heyoka

        field, x0 = field_and_start(self.system, job, x0)
        width, single = min(width, len(x0)), np.float32
        x = [heyoka.expression(f"x{i}") for i in range(x0.shape[1])]
        operations = operations_of(heyoka, pow=lambda a, b: a**b)
        wrapped = {name: _with_single_constants(heyoka, function) for name, function in operations.items()}
        rates = field([*x, *(heyoka.par[j] for j in range(theta.shape[1]))], wrapped)
        x0, theta = (np.ascontiguousarray(a.reshape(-1, width, a.shape[1]).transpose(0, 2, 1)) for a in (x0, theta))
        solver = heyoka.taylor_adaptive_batch(
            list(zip(x, rates, strict=True)), x0[0], pars=theta[0], tol=single(tol), fp_type=single, fast_math=True
        )
        state, parameters, zero, end = solver.state, solver.pars, single(0), single(self.system.horizon)
        grid = np.repeat(np.append(0, times_of(self.system, "path"))[:, None], width, 1).astype(single)
        results = np.empty((len(x0), *[POINTS] * (job == "path"), *x0.shape[1:]), single)

        def call():
            for i in range(len(x0)):
                state[:], parameters[:] = x0[i], theta[i]
                solver.set_time(zero)
                if job == "path":
                    results[i] = solver.propagate_grid(grid)[1][1:]
                else:
                    solver.propagate_until(end)
                    results[i] = state
            return results

        return call

    def states(self, result):
        return np.moveaxis(result, -1, 1).reshape(-1, *result.shape[1:-1])


def _with_single_constants(heyoka, function):
    return lambda *args: function(*(heyoka.expression(np.float32(a)) if isinstance(a, float) else a for a in args))


class Cvodes(Method):
    """In float64, which is all it has. The call goes through a buffer, past CasADi's slow conversions."""

    name, settings, most_rows = "CVODES", TOLERANCES, 512

    def prepare(self, tol, job, x0, theta):
        import casadi

        x, p = casadi.SX.sym("x", x0.shape[1]), casadi.SX.sym("p", theta.shape[1])
        rates = self.system.field([*casadi.vertsplit(x), *casadi.vertsplit(p)], operations_of(casadi, pow=casadi.power))
        options = {"reltol": tol, "abstol": tol * min(self.phi.report.spans), "disable_internal_warnings": True}
        options |= {"show_eval_warnings": False, "error_on_fail": False}
        if not self.stiff:
            options |= {"linear_multistep_method": "adams", "nonlinear_solver_iteration": "functional"}
        problem = {"x": x, "p": p, "ode": casadi.vertcat(*rates)}
        solver = casadi.integrator("solver", "cvodes", problem, 0, times_of(self.system, job), options)
        start, fixed = casadi.MX.sym("x", x0.shape[1]), casadi.MX.sym("p", theta.shape[1])
        end = solver(x0=start, p=fixed)["xf"]
        outputs = [casadi.densify(casadi.jacobian(end, fixed))] if job == "jacobian" else [end]
        buffer, evaluate = casadi.Function("f", [start, fixed], outputs, {"ad_weight": 0}).map(len(x0)).buffer()
        repeats = {"path": [POINTS], "jacobian": [theta.shape[1]]}.get(job, [])
        arguments, results = [a.astype(float) for a in (x0, theta)], np.empty((len(x0), *repeats, x0.shape[1]))

        def call():
            buffer.set_arg(0, memoryview(arguments[0]))
            buffer.set_arg(1, memoryview(arguments[1]))
            buffer.set_res(0, memoryview(results))
            try:
                evaluate()
            except RuntimeError:
                results[:] = np.nan
            return results

        return call
