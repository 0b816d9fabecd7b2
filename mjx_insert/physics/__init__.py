"""Differentiable steps and rollouts of any MuJoCo model. Nothing here knows of bottles.

`mjx` and `fused` are the two engines. Neither imports the other, and `common` holds what both use.
Only the modules of this folder know both: they load a model, choose an engine, and refuse what
would not be simulated as it is in C MuJoCo.
"""
