"""Estimates parameters and starting values from a table of measurements."""
