"""What both engines share: the model, the state, the colliders, the kinematics and the dynamics."""
