#ifndef MLA_LINALG_SUBSTITUTION_H
#define MLA_LINALG_SUBSTITUTION_H

#include "base/workspace.h"
#include "dist/matrix.h"

/* Right-hand sides, whose rows are laid out as the triangle's are, in its storage order. Each grid
 * column holds different ones, or else all hold the same few, dense and row-major. */
typedef struct mla_sides {
  mla_view local;
  bool replicated;
} mla_sides;

/* Both are collective, and read only the lower triangle, in the order of the tiles. */
void mla_solve_lower(mla_matrix l, mla_sides b, mla_workspace workspace);
void mla_solve_lower_adjoint(mla_matrix l, mla_sides b, mla_workspace workspace);

#endif
