"""Running a fitted model on measurements, to estimate torques and forces."""
