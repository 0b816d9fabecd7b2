"""Differentiable steps and rollouts on any MJX model. Nothing here knows of bottles."""
