"""Precise insertion controllers, learned by backpropagation through MuJoCo MJX.

Names load on first use, so that `load_controller` brings in neither JAX nor MuJoCo.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# Public names that have moved still import from their modules of release 0.1, which are kept here.
__path__.append(f"{__path__[0]}/_released")
