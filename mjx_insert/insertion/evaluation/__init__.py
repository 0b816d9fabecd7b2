"""Scoring in C MuJoCo, independent of the physics that trained the controller."""
