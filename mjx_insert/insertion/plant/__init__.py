"""The simulated sensors, drives and contacts between controller and physics, in NumPy and JAX."""
