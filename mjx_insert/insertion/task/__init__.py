"""A cell as a differentiable task: its episodes, its loss and its environment."""
