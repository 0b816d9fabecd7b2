"""The learned actuators against their baselines. `experiments/actuator.py` runs it."""
