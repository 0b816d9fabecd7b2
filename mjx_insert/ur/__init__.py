"""Run a controller on a Universal Robot, commission that robot, or simulate one.

Names load on first use. `run` and `commission` need the extra `ur`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
