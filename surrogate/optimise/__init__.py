"""Adam and Levenberg-Marquardt."""
