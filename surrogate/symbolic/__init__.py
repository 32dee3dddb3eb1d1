"""Formulas as scalar graphs: parsing, differentiation and Taylor coefficients."""
