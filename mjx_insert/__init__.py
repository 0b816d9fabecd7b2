"""Precise insertion controllers, learned by backpropagation through MuJoCo MJX.

Names load on first use, so that `load_controller` brings in neither JAX nor MuJoCo.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
