"""The global search: from many starts to the few best minima of each group.

`rounds` repeats the `ladder` for most models, and `hopping` serves sloppy ones. `pooling` joins groups that share some
unknowns, and `edge` tells a minimum from the edge of what can be integrated.
"""
