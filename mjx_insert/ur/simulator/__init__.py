"""A simulated Universal Robot with its belt and camera, on C MuJoCo."""
