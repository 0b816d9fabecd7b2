"""Models of an arm's actuators, learned from its logs after Dou et al., RSS 2026.

A fit reads the files (`logs`), resamples and labels them (`preparation`), makes a first model by
least squares (`identification`), and improves it through simulated rollouts (`training`). The
result (`model`) simulates the arm, or estimates torques and forces from measurements
(`estimation`).

Names load on first use, so that `read_log` and `load_model` do not import JAX.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
