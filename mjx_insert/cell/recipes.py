"""The defaults that `training.recipe = "published"` puts in place of ours."""

from typing import Any

# The publication gives no batch, rate or weights. The rate and the goals won a sweep of five.
_TRAINING = {"updates": 100_000, "batch": 16, "learning_rate": 0.003, "hidden_units": (256,)}
_WEIGHTS = {"goal_position": 10.0, "goal_tilt": 100.0, "smoothness": 0.001}
_UNUSED = dict.fromkeys(("goal_velocity", "start_state", "landing_speed", "contact_force"), 0.0)
PUBLISHED: dict[str, Any] = {"training": _TRAINING | {"inputs": "raw"}, "loss": _WEIGHTS | _UNUSED}


def with_recipe(tables: Any) -> Any:
    """A cell's tables, with its recipe's value for each key that they leave out."""
    match tables:
        case {"training": {"recipe": "published"}} if isinstance(tables.get("loss", {}), dict):
            return tables | {name: keys | tables.get(name, {}) for name, keys in PUBLISHED.items()}
    return tables
