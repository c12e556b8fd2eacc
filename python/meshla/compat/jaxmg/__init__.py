"""JAXMg's interface, served by meshla.linalg. JAXMg itself is not needed.

Each routine has three forms. The plain one takes whole arrays and may use up the matrix.
`*_jit_ctx` leaves donation to the caller's `jit`, and always returns the status. `*_shardmap_ctx`
is the same, except that inside `shard_map` it takes each device's blocks.
"""

from meshla.compat.jaxmg import _routines
from meshla.compat.jaxmg._driver import device_supports_vmm
from meshla.compat.jaxmg._forms import three_forms

# The release whose interface this is. Its clients check it.
__version__ = "1.4.1"

potrs, potrs_jit_ctx, potrs_shardmap_ctx = three_forms(_routines.potrs)
lu_solve, lu_solve_jit_ctx, lu_solve_shardmap_ctx = three_forms(_routines.lu_solve)
least_squares, least_squares_jit_ctx, least_squares_shardmap_ctx = three_forms(
    _routines.least_squares
)
potrf, potrf_jit_ctx, potrf_shardmap_ctx = three_forms(_routines.potrf)
getrf, getrf_jit_ctx, getrf_shardmap_ctx = three_forms(_routines.getrf)
potri, potri_jit_ctx, potri_shardmap_ctx = three_forms(_routines.potri)
getri, getri_jit_ctx, getri_shardmap_ctx = three_forms(_routines.getri)
qr, qr_jit_ctx, qr_shardmap_ctx = three_forms(_routines.qr)
syevd, syevd_jit_ctx, syevd_shardmap_ctx = three_forms(_routines.syevd)
gesvd, gesvd_jit_ctx, gesvd_shardmap_ctx = three_forms(_routines.gesvd)
polar, polar_jit_ctx, polar_shardmap_ctx = three_forms(_routines.polar)

__all__ = [
    "__version__",
    "device_supports_vmm",
    "gesvd",
    "gesvd_jit_ctx",
    "gesvd_shardmap_ctx",
    "getrf",
    "getrf_jit_ctx",
    "getrf_shardmap_ctx",
    "getri",
    "getri_jit_ctx",
    "getri_shardmap_ctx",
    "least_squares",
    "least_squares_jit_ctx",
    "least_squares_shardmap_ctx",
    "lu_solve",
    "lu_solve_jit_ctx",
    "lu_solve_shardmap_ctx",
    "polar",
    "polar_jit_ctx",
    "polar_shardmap_ctx",
    "potrf",
    "potrf_jit_ctx",
    "potrf_shardmap_ctx",
    "potri",
    "potri_jit_ctx",
    "potri_shardmap_ctx",
    "potrs",
    "potrs_jit_ctx",
    "potrs_shardmap_ctx",
    "qr",
    "qr_jit_ctx",
    "qr_shardmap_ctx",
    "syevd",
    "syevd_jit_ctx",
    "syevd_shardmap_ctx",
]
