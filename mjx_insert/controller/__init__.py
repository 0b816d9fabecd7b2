"""The deployed controller. It needs only NumPy, and training runs the same functions in JAX."""
