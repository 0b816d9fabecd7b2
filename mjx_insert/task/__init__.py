"""The insertion task in JAX: episodes, the Flax controller and the loss."""
