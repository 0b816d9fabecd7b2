"""One JAX function as one compiled kernel."""
