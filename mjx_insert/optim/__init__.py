"""Gradient descent for any objective, with its checkpoints, on one host or many."""
