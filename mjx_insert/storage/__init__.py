"""Stored files: their formats, their migrations, and how they are written and resumed."""
