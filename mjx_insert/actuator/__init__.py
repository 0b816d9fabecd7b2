"""Learns an arm's actuators from its logs, after Dou et al., RSS 2026."""

from mjx_insert.actuator.fitting import adapt, fit
from mjx_insert.actuator.logs import Log, read_log
from mjx_insert.actuator.prediction import predict
from mjx_insert.actuator.scoring import evaluate
from mjx_insert.actuator.stream import Reading, Stream
from mjx_insert.motors.model import ActuatorModel, load_model

__all__ = ["ActuatorModel", "Log", "Reading", "Stream"]
__all__ += ["adapt", "evaluate", "fit", "load_model", "predict", "read_log"]
