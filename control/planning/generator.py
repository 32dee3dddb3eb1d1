"""Random numbers for procedures, which are the same in every back end."""

from ...surrogate.symbolic.graph import Node, apply
from ...surrogate.symbolic.procedure import Workspace, procedure

# The largest prime below 2**26, so that the product of two residues is exact in float64.
MODULUS = 67_108_859
# Any unrelated residues would do.
_MULTIPLIER, _OFFSETS = 41_475_557, (12_345_701, 54_321_013, 31_415_971)


class Generator:
    """Counter-based: draw number i is a hash of i and the seed, by repeated squaring modulo a prime."""

    def __init__(self, work: Workspace) -> None:
        self._seed, self._counter = work.array("seed"), work.array("draws")

    def reset(self, seed: Node | float) -> None:
        """`seed` is a whole number below 2**53."""
        self._counter.value, self._seed.value = 0, seed
        self._seed.value = _residue(self._seed.value)

    @procedure
    def uniform(self) -> Node:
        """Between 0 and 1."""
        self._counter.value = counter = _residue(self._counter.value + 1)
        value = _residue(counter * _MULTIPLIER)
        for offset in _OFFSETS:
            value = _residue(value * value + (self._seed.value + offset))
        # Only half of all residues are squares, and this spreads them evenly.
        return _residue(value * _MULTIPLIER) / MODULUS


def _residue(value: Node) -> Node:
    return value - MODULUS * apply("floor", value / MODULUS)
