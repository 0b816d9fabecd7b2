"""The source of the fused engine: MuJoCo's step in plain JAX, whose zeros fold away."""
