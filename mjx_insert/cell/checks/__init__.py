"""The checks that reject a cell before training if no controller could succeed in it."""
