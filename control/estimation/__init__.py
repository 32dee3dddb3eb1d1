"""Online estimation of the state and the parameters."""
