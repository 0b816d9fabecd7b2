"""Estimation of joint torques and external forces from measurements, in NumPy and C MuJoCo."""
