"""Commissioning: the measurement of a robot, its belt and its camera for a cell file."""
