"""Special functions as scalar graphs, for likelihoods. They are built from `log` and `exp`, so they vectorise."""

import math

from ...surrogate.symbolic.graph import Node, Scalar, absolute, apply, constant, if_less, maximum, minimum

LOG_TAU = math.log(math.tau)
# Stirling's series is used this far to the right of the argument, where its error is below 1e-11.
_SHIFT = 8
# The continued fraction of Mills' ratio takes over from erf here. With this depth both are good to 1e-10.
_FAR_TAIL, _MILLS_DEPTH = 4.0, 20
# The incomplete beta function's continued fraction is good to 1e-9 at this depth, for 0.5 to 10,000 degrees of freedom.
_BETA_DEPTH = 30


def log(x: Scalar) -> Node:
    return apply("log", x)


def exp(x: Scalar) -> Node:
    return apply("exp", x)


def log_gamma(x: Scalar) -> Node:
    """For x > 0."""
    x = constant(x)
    shifted, rising = x + _SHIFT, x
    for i in range(1, _SHIFT):
        rising = rising * (x + i)
    r = 1 / shifted**2
    series = (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r / 1680))) / shifted
    return (shifted - 0.5) * log(shifted) - shifted + LOG_TAU / 2 + series - log(rising)


def log_normal_tail(z: Node) -> Node:
    """log P(Z > z) for a standard normal Z, without underflow however large z is."""
    far = maximum(z, _FAR_TAIL)
    fraction = far
    for k in range(_MILLS_DEPTH, 0, -1):
        fraction = far + k / fraction
    near = log(0.5 - 0.5 * apply("erf", minimum(z, _FAR_TAIL) / math.sqrt(2)))
    return if_less(z, _FAR_TAIL, near, -(far * far + LOG_TAU) / 2 - log(fraction))


def log_laplace_tail(z: Node) -> Node:
    """log P(Z > z) for Z of the density exp(-|z|) / 2."""
    return if_less(z, 0, log(1 - exp(minimum(z, 0)) / 2), -z - math.log(2))


def log_student_density(z: Node, freedom: Node) -> Node:
    height = log_gamma((freedom + 1) / 2) - log_gamma(freedom / 2) - log(math.pi * freedom) / 2
    return height - (freedom + 1) / 2 * log(1 + z * z / freedom)


def log_student_tail(z: Node, freedom: Node) -> Node:
    """log P(Z > z) for Student's Z, from the incomplete beta function I_x(freedom / 2, 1 / 2)."""
    x, size = freedom / (freedom + z * z), absolute(z)
    log_density = log_student_density(z, freedom)
    # Each form converges quickly on its own side of this point. Both see the same x, so one fraction serves.
    outer = if_less(x, (freedom + 2) / (freedom + 5), 1, 0)
    a, b = if_less(0, outer, freedom / 2, 0.5), if_less(0, outer, 0.5, freedom / 2)
    fraction = _beta_fraction(a, b, if_less(0, outer, x, 1 - x))
    log_beyond = log_density + log(maximum(size, 1e-3) / (freedom * fraction))
    far = if_less(z, 0, log(1 - exp(log_beyond)), log_beyond)
    return if_less(0, outer, far, log(0.5 - z * exp(log_density) / fraction))


def _beta_fraction(a: Node, b: Node, x: Node) -> Node:
    """The denominator F in I_x(a, b) = x^a (1 - x)^b / (a B(a, b) F), as in DLMF 8.17.22."""
    fraction = constant(1)
    for m in range(_BETA_DEPTH, -1, -1):
        fraction = 1 - (a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1)) / fraction
        if m:
            fraction = 1 + m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m)) / fraction
    return fraction
