"""Graphs of scalar operations: how they are traced, differentiated and printed as C.

`scalars`, `autodiff`, `printer` and `numpy_tracer` import no JAX.
"""
