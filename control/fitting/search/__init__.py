"""The global search: from many starts to the few best minima of each group."""
