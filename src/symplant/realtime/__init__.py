"""What runs at each sample of a model: its integrator, its state estimator, and the search for its rest.

This code is written once. Numba compiles it for calls from Python, and `export.translation` writes it out as C, NumPy
and MATLAB. So it keeps to a small part of Python: loops over `range`, `if`, arithmetic on scalars, indexing without
slices, and calls of functions of the same kind. Its data are named tuples, whose sizes are fixed at design time. The
fields that change are marked `Memory` or `Counters`, and all of those start at zero.
"""
