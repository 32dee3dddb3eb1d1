"""Model predictive control from a known state."""
