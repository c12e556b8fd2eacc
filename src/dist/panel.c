#include "dist/panel.h"

void *mla_take_message_buffer(mla_workspace *workspace, const mla_comm *comm, meshla_type type,
                              int64_t rows, int64_t cols) {
  return mla_take(workspace, MLA_DEVICE_MEMORY, comm->size > 1 ? rows * cols : 0,
                  (size_t)mla_type_bytes(type));
}

mla_view mla_broadcast_view(const mla_comm *comm, int root, mla_view v, void *buffer) {
  if (comm->size == 1 || mla_is_empty(v))
    return v;
  const mla_view shared = mla_dense_like(buffer, v);
  if (comm->rank == root && v.data != buffer)
    mla_copy(comm->device, v, shared);
  mla_message whole = {.data = buffer, .bytes = mla_view_bytes(v), .peer = root};
  mla_broadcast(comm, &whole, 1);
  return shared;
}

void mla_sum_view(const mla_comm *comm, mla_view v) {
  const int64_t reals = v.rows * v.cols * (mla_is_complex(v.type) ? 2 : 1);
  mla_reduce(comm, (mla_reduction){.data = v.data, .count = reals, .real = mla_real_type(v.type)});
}

static bool is_whole(mla_matrix a) {
  return a.rows->comm->size == 1 && a.cols->comm->size == 1;
}

mla_panel_buffers mla_take_panel_buffers(mla_workspace *workspace, mla_matrix a) {
  const meshla_type type = a.local.type;
  const int64_t width = a.cols->widest, across = is_whole(a) ? 0 : a.local.cols * width;
  mla_panel_buffers buffers;
  buffers.down = mla_take_message_buffer(workspace, a.cols->comm, type, a.local.rows, width);
  buffers.across = mla_take(workspace, MLA_DEVICE_MEMORY, across, (size_t)mla_type_bytes(type));
  buffers.pieces = mla_take(workspace, MLA_HOST_MEMORY, a.cols->count, sizeof(mla_message));
  return buffers;
}

/* How many tiles from j on follow each other both in one rank's rows and in this rank's columns. */
static int64_t run_end(mla_matrix a, int64_t j) {
  const int holder = a.rows->tiles[j].owner;
  int64_t end = j + 1;
  while (end < a.cols->count && mla_owns(a.cols, end) == (a.rows->tiles[end].owner == holder))
    end++;
  return end;
}

static mla_view transpose_panel(mla_matrix a, int64_t first, mla_view down,
                                mla_panel_buffers buffers) {
  /* Row-major, so that a run of tiles is one message. For a column-major A the buffer holds the
   * conjugates, because only then can BLAS take its adjoint. */
  mla_view across =
      mla_dense(buffers.across, down.type, mla_held(a.cols, first, a.cols->count), down.cols, true);
  if (!a.local.row_major)
    across = mla_conjugate(across);

  int64_t count = 0;
  for (int64_t j = first, end = 0; j < a.cols->count; j = end) {
    end = mla_owns(a.cols, j) ? run_end(a, j) : j + 1;
    const mla_view run = mla_rows(across, mla_held(a.cols, first, j), mla_held(a.cols, j, end));
    if (mla_is_empty(run))
      continue;
    if (mla_owns(a.rows, j))
      mla_copy(mla_device_of(a), mla_rows(down, mla_held(a.rows, first, j), run.rows), run);
    buffers.pieces[count++] = (mla_message){
        .data = run.data, .bytes = mla_view_bytes(run), .peer = a.rows->tiles[j].owner};
  }
  mla_broadcast(a.rows->comm, buffers.pieces, count);
  return across;
}

mla_panel mla_share_panel(mla_matrix a, int64_t column, int64_t first, mla_panel_buffers buffers) {
  const mla_view down =
      mla_broadcast_view(a.cols->comm, a.cols->tiles[column].owner,
                         mla_rows_from(mla_column(a, column), a.rows, first), buffers.down);
  return (mla_panel){down, is_whole(a) ? down : transpose_panel(a, first, down, buffers)};
}
