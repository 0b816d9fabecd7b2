"""The fused engine: the stages of `mj_step` in plain JAX, which `fuse` compiles to C."""
