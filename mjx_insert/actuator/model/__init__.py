"""A fitted model of an arm's actuators, as data and pure functions.

The functions take NumPy or JAX arrays. The package imports neither JAX nor MuJoCo.
"""
