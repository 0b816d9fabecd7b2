"""The defaults that `training.recipe = "published"` puts in place of ours."""

from typing import Any

# The publication gives no batch, rate or weights. The rate and the goals won a sweep of five.
PUBLISHED = {
    "training": {
        "updates": 100_000,
        "batch": 16,
        "learning_rate": 0.003,
        "hidden_units": (256,),
        "inputs": "raw",
    },
    "loss": {
        "goal_position": 10.0,
        "goal_tilt": 100.0,
        "goal_velocity": 0.0,
        "start_state": 0.0,
        "smoothness": 0.001,
        "landing_speed": 0.0,
        "contact_force": 0.0,
    },
}


def with_recipe(tables: Any) -> Any:
    """A cell's tables, with its recipe's value for each key that they leave out."""
    match tables:
        case {"training": {"recipe": "published"}} if isinstance(tables.get("loss", {}), dict):
            return tables | {name: keys | tables.get(name, {}) for name, keys in PUBLISHED.items()}
    return tables
