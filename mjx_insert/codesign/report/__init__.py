"""The pictures of a finished co-design, and the process that renders them."""
