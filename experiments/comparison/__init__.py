"""Our method against its rivals. `experiments/compare.py` runs it."""
