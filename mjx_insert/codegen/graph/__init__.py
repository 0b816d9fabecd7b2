"""Scalar graphs: how they are traced, differentiated and printed as C."""
