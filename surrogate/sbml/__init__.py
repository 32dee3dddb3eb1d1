"""SBML models, translated into the tables of a model file."""
