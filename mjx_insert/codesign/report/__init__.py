"""The pictures of a finished co-design."""
