#ifndef TEST_SCIPY_BLAS_H
#define TEST_SCIPY_BLAS_H

#include <stdbool.h>

/* Has the library use the OpenBLAS of a SciPy wheel, or for the path "-" the system's LAPACK. */
bool use_scipy_blas(const char *path);

#endif
