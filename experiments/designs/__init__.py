"""The comparison of co-design with its baselines, which `experiments/codesign.py` runs."""
