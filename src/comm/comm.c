#include "comm/comm.h"

#include "comm/staged.h"

mla_grid_comms mla_grid_comms_arrange(mla_device *device, int rank, int rows, int cols,
                                      meshla_grid_order order) {
  const int row_step = order == MESHLA_ROW_MAJOR ? cols : 1;
  const int col_step = order == MESHLA_ROW_MAJOR ? 1 : rows;
  const int row = rank / row_step % rows, col = rank / col_step % cols;
  return (mla_grid_comms){
      .all = {NULL, device, NULL, rank, rows * cols, 0, 1},
      .vertical = {NULL, device, NULL, row, rows, col * col_step, row_step},
      .horizontal = {NULL, device, NULL, col, cols, row * row_step, col_step},
  };
}

static bool has_peers(const mla_comm *comm, int64_t count) {
  return comm->size > 1 && count > 0 && !comm->device->error->disconnected;
}

static const mla_comm_ops *route(const mla_comm *comm) {
  return comm->ops->host_memory && !comm->device->ops->host_memory ? &mla_staged_ops : comm->ops;
}

void mla_broadcast(const mla_comm *comm, mla_message *pieces, int64_t count) {
  if (has_peers(comm, count) && !route(comm)->broadcast(comm, pieces, count))
    comm->device->error->disconnected = true;
}

void mla_all_reduce(const mla_comm *comm, mla_fold fold) {
  if (has_peers(comm, fold.count) && !route(comm)->reduce(comm, fold))
    comm->device->error->disconnected = true;
}

void mla_reduce(const mla_comm *comm, mla_reduction r) {
  const mla_fold_type real = r.real == MESHLA_FLOAT32 ? MLA_FOLD_FLOAT32 : MLA_FOLD_FLOAT64;
  mla_all_reduce(comm, (mla_fold){r.data, r.count, r.maximum ? MLA_FOLD_INT64 : real,
                                  r.maximum ? MLA_FOLD_MAX : MLA_FOLD_SUM});
}

void mla_exchange(const mla_comm *comm, mla_message *messages, int64_t count) {
  if (has_peers(comm, count) && !route(comm)->exchange(comm, messages, count))
    comm->device->error->disconnected = true;
}

static const char *cause(meshla_status code) {
  switch (code) {
  case MESHLA_ERROR_ARGUMENT:
    return "was given a bad argument";
  case MESHLA_ERROR_MEMORY:
    return "ran out of memory";
  case MESHLA_ERROR_UNAVAILABLE:
    return "lacks a library";
  default:
    return "failed";
  }
}

bool mla_agree(const mla_comm *comm, uint64_t fingerprint) {
  mla_device *device = comm->device;
  mla_error *error = device->error;
  enum { OUTCOME, HIGHEST, LOWEST, WORDS };
  if (!has_peers(comm, WORDS))
    return mla_ok(error);

  const int64_t mark = (int64_t)(fingerprint >> 1);
  int64_t words[WORDS] = {mla_ok(error) ? 0 : (int64_t)error->code << 32 | comm->rank, mark, -mark};
  if (!device->ops->transfer(device, device->notepad, words, sizeof words))
    return false;
  mla_reduce(comm, (mla_reduction){.data = device->notepad, .count = WORDS, .maximum = true});
  if (error->disconnected || !device->ops->transfer(device, words, device->notepad, sizeof words))
    return false;

  const meshla_status code = (meshla_status)(words[OUTCOME] >> 32);
  if (code != MESHLA_SUCCESS)
    return mla_fail(error, code, "rank %d of the grid %s; its own error says more",
                    (int)(words[OUTCOME] & INT32_MAX), cause(code));
  return words[HIGHEST] == -words[LOWEST] ||
         mla_fail(error, MESHLA_ERROR_ARGUMENT,
                  "the ranks made different calls. Every rank must call the same routine with the "
                  "same shapes, type, tile size and options");
}
