"""Measuring a robot and its line for a cell file."""
