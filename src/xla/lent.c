#include "xla/lent.h"

#include <pthread.h>
#include <stdlib.h>

typedef struct nccl_grid {
  struct nccl_grid *next;
  int rows;
  mla_nccl_handles handles;
} nccl_grid;

typedef struct entry {
  mla_lent lent;
  struct entry *next;
  int64_t number;
  int ordinal; /* of an NCCL communicator's GPU */
  bool busy, disconnected;
  nccl_grid *grids;
} entry;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static entry *entries;
static int64_t latest_number;

static bool add(mla_lent lent, int ordinal, mla_loan *loan, mla_error *error) {
  entry *e = malloc(sizeof *e);
  if (!e)
    return mla_fail(error, MESHLA_ERROR_MEMORY, "out of host memory");
  pthread_mutex_lock(&lock);
  *e = (entry){.lent = lent, .next = entries, .number = ++latest_number, .ordinal = ordinal};
  entries = e;
  *loan = (mla_loan){e->number, lent.rank, lent.size};
  pthread_mutex_unlock(&lock);
  return true;
}

meshla_status meshla_private_lend_mpi(const void *mpi_comm, mla_loan *loan) {
  mla_error error = {0};
  mla_mpi_comm ours;
  if (mla_mpi_duplicate(mpi_comm, &ours, &error) &&
      !(mla_mpi_allows_threads(&error) &&
        add((mla_lent){ours.rank, ours.size, ours.handle, NULL}, 0, loan, &error)))
    mla_mpi_release(ours.handle);
  return mla_publish(&error);
}

meshla_status meshla_private_lend_nccl(void *nccl_comm, mla_loan *loan) {
  mla_error error = {0};
  mla_nccl_member me;
  if (mla_nccl_describe(nccl_comm, &me, &error))
    add((mla_lent){me.rank, me.size, 0, nccl_comm}, me.ordinal, loan, &error);
  return mla_publish(&error);
}

static entry *claim(int64_t number, bool remove, mla_error *error) {
  pthread_mutex_lock(&lock);
  entry **link = &entries;
  while (*link && (*link)->number != number)
    link = &(*link)->next;
  entry *e = *link;
  const bool available = e && !e->busy;
  if (available)
    e->busy = true;
  if (available && remove)
    *link = e->next;
  pthread_mutex_unlock(&lock);
  if (available)
    return e;
  mla_fail(error, MESHLA_ERROR_ARGUMENT,
           e ? "another thread is using this meshla.Comm. Give each thread a Comm of its own"
             : "this program was traced with a meshla.Comm that has been closed, or not yet made. "
               "Trace it again with an open one");
  return NULL;
}

meshla_status meshla_private_end_loan(int64_t number) {
  mla_error error = {0};
  entry *e = claim(number, true, &error);
  while (e && e->grids) {
    nccl_grid *grid = e->grids;
    e->grids = grid->next;
    mla_nccl_release_parts(grid->handles, e->disconnected);
    free(grid);
  }
  if (e && !e->lent.nccl)
    mla_mpi_release(e->lent.mpi);
  free(e);
  return mla_publish(&error);
}

bool mla_names_lent(const mla_call *call) {
  return mla_attribute(call, "comm").count == 1;
}

static bool suits(const entry *e, mla_call *call, int size) {
  mla_error *error = &call->error;
  if (e->disconnected)
    return mla_fail(error, MESHLA_ERROR_TRANSPORT,
                    "an earlier call on this meshla.Comm lost contact with a rank. Make a new one");
  if (e->lent.size != size)
    return mla_fail(
        error, MESHLA_ERROR_ARGUMENT,
        "this program was traced for %d ranks, but its meshla.Comm has %d. Trace it again", size,
        e->lent.size);
  if (e->lent.nccl && call->kind != MESHLA_CUDA)
    return mla_fail(error, MESHLA_ERROR_ARGUMENT,
                    "NCCL cannot carry arrays that are on the CPU. Put them on the communicator's "
                    "GPU, or use meshla.Comm.from_mpi");
  return !e->lent.nccl || e->ordinal == call->device->ordinal ||
         mla_fail(error, MESHLA_ERROR_ARGUMENT,
                  "the NCCL communicator belongs to GPU %d, but the arrays are on GPU %d. Move "
                  "them with jax.device_put",
                  e->ordinal, call->device->ordinal);
}

mla_lent *mla_take_lent(mla_call *call, int size) {
  entry *e = claim(mla_attribute(call, "comm").values[0], false, &call->error);
  if (!e)
    return NULL;
  if (suits(e, call, size))
    return &e->lent;
  mla_give_back_lent(&e->lent, false);
  return NULL;
}

void mla_give_back_lent(mla_lent *lent, bool disconnected) {
  entry *e = (entry *)lent;
  pthread_mutex_lock(&lock);
  e->busy = false;
  e->disconnected |= disconnected;
  pthread_mutex_unlock(&lock);
}

bool mla_lent_nccl(mla_lent *lent, const mla_grid_comms *comms, mla_nccl_handles *handles) {
  entry *e = (entry *)lent;
  mla_error *error = comms->all.device->error;
  nccl_grid *grid = e->grids;
  while (grid && grid->rows != comms->vertical.size)
    grid = grid->next;
  if (!grid) {
    grid = malloc(sizeof *grid);
    if (!grid)
      return mla_fail(error, MESHLA_ERROR_MEMORY, "out of host memory");
    /* Listed first, since a non-blocking NCCL may write to it after we have given up waiting. */
    *grid = (nccl_grid){e->grids, comms->vertical.size, {.all = lent->nccl}};
    e->grids = grid;
    error->disconnected |= !mla_nccl_split(comms, &grid->handles);
  }
  *handles = grid->handles;
  return !error->disconnected;
}
