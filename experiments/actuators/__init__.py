"""Experiments on the learned actuators and their baselines, which `actuator.py` runs."""
