"""Co-design against its baselines. `experiments/codesign.py` runs it."""
