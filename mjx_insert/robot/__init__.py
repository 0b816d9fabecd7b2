"""Arms from MJCF files, with their calibration and their tool."""
