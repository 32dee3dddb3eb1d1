"""How well the data determine the unknowns."""
