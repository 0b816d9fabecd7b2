"""The fused engine: the stages of `mj_step` in plain JAX, whose zeros `fuse` folds away."""
