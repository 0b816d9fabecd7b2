"""Training and scoring an actuator model on rollouts."""
