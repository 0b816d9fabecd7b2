"""A fitted model of an arm's actuators, as data and pure functions. For NumPy and JAX alike."""
