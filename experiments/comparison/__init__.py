"""The comparison of our method with its baselines, which `experiments/compare.py` runs."""
