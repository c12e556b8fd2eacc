/* Moving tiles and panels to the ranks that need them. Every function is collective. */
#ifndef MLA_DIST_PANEL_H
#define MLA_DIST_PANEL_H

#include "base/workspace.h"
#include "dist/matrix.h"

/* Room for `rows` x `cols` entries that pass through `comm`; none is needed on a single rank. */
void *mla_take_message_buffer(mla_workspace *workspace, const mla_comm *comm, meshla_type type,
                              int64_t rows, int64_t cols);

/* Gives every rank the root's view. Elsewhere only the shape and storage order of `v` matter. */
mla_view mla_broadcast_view(const mla_comm *comm, int root, mla_view v, void *buffer);

/* Adds up a dense view over the ranks, in place. */
void mla_sum_view(const mla_comm *comm, mla_view v);

/* Rows `first` and on of a tile column, in the two forms that an update of A needs. */
typedef struct mla_panel {
  mla_view down;   /* those that match this rank's rows */
  mla_view across; /* those that match this rank's columns */
} mla_panel;

typedef struct mla_panel_buffers {
  void *down, *across;
  mla_message *pieces;
} mla_panel_buffers;

mla_panel_buffers mla_take_panel_buffers(mla_workspace *workspace, mla_matrix a);

/* Sends the panel along the grid's rows, and then its tiles along the grid's columns. A's row and
 * column tiles must have the same sizes. */
mla_panel mla_share_panel(mla_matrix a, int64_t column, int64_t first, mla_panel_buffers buffers);

#endif
