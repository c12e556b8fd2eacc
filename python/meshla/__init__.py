"""Dense linear algebra for matrices that are sharded over a JAX mesh."""

from meshla import _native, linalg
from meshla._startup import init

__version__ = _native.version()

__all__ = ["__version__", "init", "linalg"]
