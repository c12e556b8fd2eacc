"""The mesh in context, as far as that depends on the version of JAX or on its private names."""

from __future__ import annotations

import contextlib
import importlib
from typing import Any

import jax
from jax.sharding import AbstractMesh, Mesh


def use(mesh: Mesh | AbstractMesh) -> contextlib.AbstractContextManager[Any]:
    """Puts a mesh in context while tracing."""
    public = hasattr(jax.sharding, "use_abstract_mesh")
    module = importlib.import_module("jax.sharding" if public else "jax._src.mesh")
    return module.use_abstract_mesh(mesh.abstract_mesh)
