"""How far a surrogate is from the true flow."""
