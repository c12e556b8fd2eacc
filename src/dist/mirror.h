/* Making a square matrix Hermitian, in place and a panel at a time. */
#ifndef MLA_DIST_MIRROR_H
#define MLA_DIST_MIRROR_H

#include "base/workspace.h"
#include "dist/matrix.h"

/* Collective. upper = weight * lower^H + (1 - weight) * upper, off the diagonal. A weight of 1
 * does not read the upper triangle. The transposed matrix gives the opposite direction. */
void mla_mirror_lower(mla_matrix a, double weight, mla_workspace workspace);

/* Collective. Copies the lower triangle to the upper, and makes the diagonal real. */
void mla_complete_hermitian(mla_matrix a, mla_workspace workspace);

#endif
