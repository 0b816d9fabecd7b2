"""Kinematics and signed distances, on NumPy or JAX arrays."""
