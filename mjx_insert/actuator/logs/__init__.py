"""Readers for the logs of real arms. They need no JAX."""
