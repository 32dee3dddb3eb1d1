"""Chooses, with JAXopt, the start from which the Duffing oscillator reaches a target whatever its damping."""

import jax.numpy as jnp
import jaxopt

from tmpinn.surrogate import System, train

system = System.load("duffing")
phi = train(system)
dampings, target = jnp.linspace(0.2, 0.3, 16)[:, None], 1.0
bounds = jnp.array([system.spec.states[name] for name in system.states]).T


def miss(x0):
    # `step` gives no NaN outside the domain, which a line search cannot bear. The bounds keep the answer inside.
    return jnp.mean((phi.step(x0, dampings, system.horizon)[:, 0] - target) ** 2)


x0 = jaxopt.LBFGSB(miss, tol=1e-5).run(jnp.array([0.2, 0.1]), bounds=tuple(bounds)).params
print(f"From {x0}, the root mean square miss is {miss(x0) ** 0.5:.4f}")
assert phi.inside(x0, dampings).all() and miss(x0) < 0.03**2
