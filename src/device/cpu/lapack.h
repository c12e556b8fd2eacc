/* The host's BLAS and LAPACK: the functions that the caller lends us, or else the system's. */
#ifndef MLA_DEVICE_CPU_LAPACK_H
#define MLA_DEVICE_CPU_LAPACK_H

#include "device/blas.h"

extern const mla_blas_routines mla_lapack_blas;

bool mla_lapack_load(mla_error *error);

/* LAPACK's info for the Cholesky factorization of the view's lower triangle. */
int64_t mla_lapack_potrf(mla_view a);

void mla_lapack_getrf(mla_device *device, mla_view a, int64_t *pivots);
void mla_lapack_geqrf(mla_device *device, mla_view a, void *tau);

/* Bracket a rank's work, so that BLAS's thread count suits the number of ranks at work. */
void mla_lapack_enter(void);
void mla_lapack_leave(void);

/* Returns the address of the routine with this name ("dgemm"), or NULL. */
typedef void *mla_lapack_lookup(const char *name);

/* Takes every routine from `lookup`, and OpenBLAS's "get_num_threads" and "set_num_threads" if it
 * has them. Call it before any other function here. */
MESHLA_API meshla_status meshla_private_use_lapack(mla_lapack_lookup *lookup);

/* How many cores this process should keep busy, where it shares them with other ranks. */
MESHLA_API void meshla_private_set_cores(int cores);

#endif
