"""A whole episode and its gradient as one compiled kernel."""
