"""Finds the terms of the equations from data: the weak form proposes them, and whole trajectories decide."""
