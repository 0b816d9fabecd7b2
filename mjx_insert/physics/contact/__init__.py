"""Explicit contact forces, for models whose contacts are found outside MuJoCo."""
