"""CmdStan, and NumPyro on diffrax, for benchmarks/posterior.py. Each gives its draws and the CPU seconds they took.

Both start at the optimum, so their warm-up is short, and both get a dense metric, which suits these posteriors.
"""

import json
import os
import resource
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

MODELS = Path(__file__).with_name("stan")


def stan_program(name):
    """Compiles a model once, into the folder STAN_BUILD. None if CMDSTAN does not name an installation."""
    if "CMDSTAN" not in os.environ:
        return None
    folder = Path(os.environ.get("STAN_BUILD", Path(tempfile.gettempdir()) / "tmpinn-stan")).resolve()
    folder.mkdir(exist_ok=True)
    source = folder / f"{name}.stan"
    if not (source.with_suffix("").exists() and source.read_bytes() == (MODELS / source.name).read_bytes()):
        shutil.copy(MODELS / source.name, source)
        flags = ["STANCFLAGS=--O1", "STAN_NO_RANGE_CHECKS=true"]
        subprocess.run(["make", "-s", "-C", os.environ["CMDSTAN"], *flags, folder / name], check=True)
    return folder / name


def run_stan(program, times, measured, start, metric, warmup, draws):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "data.json").write_text(json.dumps({"rows": len(times), "t": times.tolist(), "y": measured.tolist()}))
        (folder / "start.json").write_text(json.dumps(start))
        method = f"sample num_warmup={warmup} num_samples={draws} algorithm=hmc metric={metric}"
        files = "data file=data.json init=start.json random seed=1 output file=draws.csv"
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run([program, *method.split(), *files.split()], cwd=folder, check=True, capture_output=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        table = pd.read_csv(folder / "draws.csv", comment="#")
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return table[[column for column in table if not column.endswith("__")]].to_numpy()[None], seconds


def run_numpyro(times, measured, start, warmup, draws):
    """Lynx and hare, with forward-mode sensitivities, which suit so few unknowns. Compiling is left out."""
    import diffrax
    import jax
    import jax.numpy as jnp
    import numpyro
    from numpyro import distributions, infer

    def rates(t, x, k):
        return jnp.stack([(k[0] - k[1] * x[1]) * x[0], (k[3] * x[0] - k[2]) * x[1]])

    def model():
        centres, scales = jnp.array([1, 0.05, 1, 0.05]), jnp.array([0.5, 0.05, 0.5, 0.05])
        k = numpyro.sample("k", distributions.TruncatedNormal(centres, scales, low=0))
        first = numpyro.sample("start", distributions.LogNormal(jnp.log(10), 1).expand([2]))
        s = numpyro.sample("s", distributions.LogNormal(-1, 1).expand([2]))
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(rates),
            diffrax.Tsit5(),
            *(times[0], times[-1], 0.1, first, k),
            saveat=diffrax.SaveAt(ts=times),
            stepsize_controller=diffrax.PIDController(rtol=1e-5, atol=1e-3),
            adjoint=diffrax.ForwardMode(),
            max_steps=500,
            throw=False,
        )
        numpyro.sample("y", distributions.LogNormal(jnp.log(solution.ys), s), obs=measured)

    jax.config.update("jax_enable_x64", True)
    values = {
        "k": [start[name] for name in ("alpha", "beta", "gamma", "delta")],
        "start": start["start"],
        "s": start["s"],
    }
    values = {name: jnp.array(value) for name, value in values.items()}
    kernel = infer.NUTS(
        model, dense_mass=True, forward_mode_differentiation=True, init_strategy=infer.init_to_value(values=values)
    )

    def chain(key):
        sampler = infer.MCMC(kernel, num_warmup=warmup, num_samples=draws, progress_bar=False)
        sampler.run(key)
        return jnp.hstack(list(sampler.get_samples().values()))

    compiled = jax.jit(chain).lower(jax.random.key(1)).compile()
    began = time.process_time()
    chains = np.asarray(compiled(jax.random.key(1)))[None]
    return chains, time.process_time() - began
