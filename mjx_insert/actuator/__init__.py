"""Learns an arm's actuators from its logs, after Dou et al., RSS 2026.

Names load on first use, so that `read_log` and `load_model` do not import JAX.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
