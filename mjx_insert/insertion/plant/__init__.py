"""What lies between a controller and the physics, in both directions. For NumPy and JAX."""
