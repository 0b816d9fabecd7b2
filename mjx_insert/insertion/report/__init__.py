"""The HTML report of a trained run, and the picture of a cell before training."""
