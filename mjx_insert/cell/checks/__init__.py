"""The checks that refuse a cell before training, if no controller could do its job."""
