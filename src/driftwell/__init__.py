"""driftwell moves probability mass along velocity fields.

The names in `__init__.pyi` load on first use, so that each job imports only what it needs.
"""

import lazy_loader

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
