"""Constraint tightening for an uncertain state and model."""
