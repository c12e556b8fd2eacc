#ifndef MLA_LINALG_CHOLESKY_H
#define MLA_LINALG_CHOLESKY_H

#include "device/blocked.h"
#include "dist/matrix.h"

/* Collective. Overwrites the lower triangle, in the order of the tiles, with L. Adds what it finds
 * to this rank's verdict, and gives every rank the verdict of the whole grid, `all`. */
void mla_cholesky(const mla_comm *all, mla_engine engine, mla_matrix a, mla_verdict *verdict,
                  mla_workspace workspace);

#endif
