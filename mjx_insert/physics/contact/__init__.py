"""Explicit contact forces, for models whose contacts are found outside MuJoCo.

`law` holds the contact model, and two solvers share it. `gauss_seidel` follows the impacts of a
heavy arm at a fixed cost, and `newton` solves the sustained contacts of a light object exactly.
"""
