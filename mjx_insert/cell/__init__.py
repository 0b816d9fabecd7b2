"""A robot cell: its file, its description in SI units, its checks and its MuJoCo scene.

Nothing in this package imports JAX, so that a bad cell is refused at once.
"""
