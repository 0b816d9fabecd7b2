"""The insertion task in JAX: its episodes, its loss, `train` and `fastest`."""
