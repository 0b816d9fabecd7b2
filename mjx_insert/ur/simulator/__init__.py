"""A Universal Robot with its belt and camera, on C MuJoCo and the one plant."""
