"""The plots, images and animation of a finished co-design, and the process that renders them."""
