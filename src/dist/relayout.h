/* Changing a dimension's layout in place. */
#ifndef MLA_DIST_RELAYOUT_H
#define MLA_DIST_RELAYOUT_H

#include "base/workspace.h"
#include "dist/matrix.h"

/* Collective over the layouts' communicator, whose ranks must have the same number of columns.
 * Moves the rows of `v`; both layouts give this rank the same number of them. Rows that keep their
 * owner cause no message. */
void mla_relayout_rows(mla_view v, const mla_layout *from, const mla_layout *to,
                       mla_workspace workspace);

/* Collective. Both dimensions; returns the matrix as it is laid out afterwards. */
mla_matrix mla_relayout(mla_matrix a, const mla_layout *rows, const mla_layout *cols,
                        mla_workspace workspace);

#endif
