"""Robot arms from MJCF files, with their calibration, tool, gears and inverse kinematics."""
