"""What both engines share: the model, the state, the colliders and the kinematics."""
