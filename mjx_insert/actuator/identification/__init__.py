"""The first model of a fit, by least squares."""
