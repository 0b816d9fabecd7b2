"""Gradient descent for any objective, with its checkpoints, on one host or many.

`loop` compiles a block, which is several updates in one call. `fitting` runs blocks until training
ends and logs them, and `minimization` is the public form of both. `distributed` and `memory` serve
all three.
"""
