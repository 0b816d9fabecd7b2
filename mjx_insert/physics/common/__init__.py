"""Code that both engines share: the model, the state, colliders, kinematics and dynamics."""
