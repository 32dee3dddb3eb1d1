"""Classical methods in the form of a stage network: the weights from which training starts."""

import numpy as np

# The weights a and b of Runge-Kutta methods in Williamson's 2N-storage form, by their number of stages.
_METHODS = {
    1: ((0,), (1,)),  # Euler
    2: ((0, -5 / 9), (2 / 3, 3 / 4)),  # Ralston, order 2
    3: ((0, -5 / 9, -153 / 128), (1 / 3, 15 / 16, 8 / 15)),  # Williamson, order 3
    4: ((0, -1, -1, -1), (1 / 3, 3 / 4, 2 / 3, 1 / 4)),  # Carpenter and Kennedy, order 3
    5: (  # Carpenter and Kennedy, order 4
        (0, -0.41789047449985195, -1.192151694642677, -1.6977846924715279, -1.5141834442571558),
        (0.14965902199922912, 0.37921031299962726, 0.8229550293869817, 0.6994504559491221, 0.15305724796815198),
    ),
    6: (  # Berland, Bogey and Bailly, order 4
        (0, -0.737101392796, -1.634740794341, -0.744739003780, -1.469897351522, -2.813971388035),
        (0.032918605146, 0.823256998200, 0.381530948900, 0.200092213184, 1.718581042715, 0.27),
    ),
}
# Makes the two-stage Rosenbrock method L-stable.
_GAMMA = 1 - 0.5**0.5
# The length of an opening Euler stage, as a share of that of the others.
_EULER_SHARE = 0.1


def explicit_weights(stages: int) -> np.ndarray:
    """`(stage, role)` for methods in a row, of order 4 where the number of stages allows it."""
    fives, rest = divmod(stages, 5)
    if rest <= fives:
        pieces = [5] * (fives - rest) + [6] * rest
    elif stages == 7:
        pieces = [4, 3]
    else:
        pieces = [5] * fives + [rest]
    return np.array([(a, b * piece) for piece in pieces for a, b in zip(*_METHODS[piece], strict=True)])


def rosenbrock_weights(stages: int) -> np.ndarray:
    """`(stage, role)` for pairs of stages that share one J.

    Short linearly implicit Euler steps come first: like Newton's method, they end a fast transient without
    overshooting. The other pairs are an L-stable method that has order 2 with any J.
    """
    euler = min(stages, 4 if stages > 8 else 2) + stages % 2
    pairs = max(stages - euler, 0) // 2
    length = stages / (_EULER_SHARE * (stages - 2 * pairs) + 2 * pairs)
    short, shift = _EULER_SHARE * length, 2 * _GAMMA * length
    pair = [(0, shift, 0, shift), (0, length / _GAMMA, -2 * _GAMMA, shift)]
    return np.array([(0, short, 0, short)] * (stages - 2 * pairs) + pair * pairs)
