"""Optimise the shape of parts together with their control, after Xu et al., RSS 2021.

Names load on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
