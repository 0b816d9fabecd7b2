"""Training of an actuator model by backpropagation through replays of its logs."""
