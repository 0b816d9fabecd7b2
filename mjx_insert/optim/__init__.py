"""Gradient descent for any objective, with its checkpoints, on one host or many.

`loop` compiles a block of updates, `fitting` runs blocks to the end and logs them, and
`minimization` is the public form of both. `distributed` and `memory` serve all three.
"""
