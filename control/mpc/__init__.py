"""Model predictive control with online estimation. docs/control.md gives the method."""
