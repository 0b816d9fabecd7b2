"""Differentiable steps and rollouts of any MuJoCo model, independent of the insertion task.

`mjx` and `fused` are the two engines. Neither imports the other, and `common` holds the code that
they share. Only the top-level modules of this package import both: they load a model, choose an
engine, and refuse a model that would not be simulated as it is in C MuJoCo.
"""
