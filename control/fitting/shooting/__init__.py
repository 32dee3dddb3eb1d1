"""Runs a model down the rows of a table in native code, and sums the normal equations on the way.

`layout` says what a problem looks like, `packing` turns its data into arrays, `stages` gives the flow map, and `row`
is the program for one row. `walk` loops over the rows, for the procedures of `forward` and `backward`.
"""
