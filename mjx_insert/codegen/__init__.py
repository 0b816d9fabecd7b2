"""Small JAX functions as straight-line C: for the fused engine, and for exports."""
