"""The classical force estimates and the robot's own, each tuned on a fit's logs."""

import dataclasses
import itertools

import numpy as np

from mjx_insert.actuator.dataset import Measured, column, in_contact, labelled_or_all, spread_evenly
from mjx_insert.actuator.estimation import observers
from mjx_insert.actuator.estimation.observers import FALSE_CONTACTS, Forces
from mjx_insert.actuator.model.model import ActuatorModel

ROBOT = "robot"
# The weights of the newest frame that each is tuned over. Over a step, a momentum observer's update
# is a running mean of the friction residual.
RATES = {
    "linear": (1.0,),
    "friction": (1.0,),
    "momentum": (0.7, 0.5, 0.35, 0.25, 0.15, 0.1, 0.05),
    ROBOT: (1.0, 0.3, 0.1),
}
ZEROING = 1.0  # s at the start of a segment, whose mean a zeroed estimate subtracts
FRAMES = 50_000  # that the tuning looks at


def tune_baselines(model: ActuatorModel, parts: list[Measured]) -> ActuatorModel:
    """Gives each the filter, the threshold and the zeroing that leave the least error.

    With no contacts to tune on, each gets the threshold that suits the model's false contacts.
    """
    every, tuning = spread_evenly(labelled_or_all(parts), FRAMES), {}
    for name in RATES:
        if not (parts := [x for x in every if name in _available([x])]):
            continue
        labels, pushed = column(parts, "force"), in_contact(parts).any()
        tries = []
        rates = (
            RATES[name] if pushed else [min(RATES[name], key=lambda x: abs(x - 20 * model.step))]
        )
        for rate, zeroed in itertools.product(rates, (True,) if name == ROBOT else (False, True)):
            forces = _estimate(model, parts, name, rate, zeroed)
            shares = np.linspace(0, 1, 51) if pushed else np.array([1 - FALSE_CONTACTS])
            for least in np.quantile(np.linalg.norm(forces, axis=1), shares).tolist():
                error = (
                    observers.force_error(observers.above(forces, least), labels)
                    if pushed
                    else least
                )
                tries.append((error, rate, least, float(zeroed)))
        tuning[name] = list(min(tries)[1:])
    return dataclasses.replace(model, tuning=tuning)


def baseline_forces(model: ActuatorModel, parts: list[Measured]) -> dict[str, Forces]:
    """The force of each baseline that these segments allow, in N."""
    tuning, forces = {ROBOT: [1.0, 0.0, 1.0]} | model.tuning, {}
    for name in (name for name in _available(parts) if name in tuning):
        rate, least, *zeroed = tuning[name]
        forces[name] = observers.above(_estimate(model, parts, name, rate, any(zeroed)), least)
    return forces


def _available(parts: list[Measured]) -> list[str]:
    logged = all("force_estimate" in part.segment.channels for part in parts)
    return [name for name in RATES if name != ROBOT or logged]


def _estimate(
    model: ActuatorModel, parts: list[Measured], name: str, rate: float, zeroed: bool
) -> Forces:
    drive, each = model.observers["linear" if name == "linear" else "friction"], []
    for part in parts:
        if name == ROBOT:
            force = np.nan_to_num(part.segment.channels["force_estimate"])
            force = observers.running_mean(force - force[0], rate)
        else:
            force = observers.observed_force(
                drive, model.motor.scales, part.rigid, part.signal, rate
            )
        each.append(force - zeroed * force[: round(ZEROING / model.step)].mean(0))
    return np.concatenate(each)
