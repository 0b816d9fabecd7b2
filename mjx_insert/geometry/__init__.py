"""Serial-arm kinematics and signed distances, for NumPy and JAX arrays, without importing JAX."""
