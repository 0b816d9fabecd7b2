"""Cell files, the scenes that they describe, and the checks on both. No JAX."""
