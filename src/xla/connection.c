#include "xla/connection.h"

#include "comm/threads.h"
#include "xla/borrowed_nccl.h"
#include "xla/own_nccl.h"
#include "xla/world.h"

#include <stdlib.h>

void mla_request_connection(mla_call *call, int rows, int cols) {
  mla_nccl_handles unused = {0};
  if (mla_borrows_nccl(call))
    mla_borrow_nccl(call, rows, cols, &unused);
}

static bool connect_cpus(mla_call *call, mla_connection *c) {
  const mla_member *members = c->roster->members;
  const int size = c->comms.all.size;
  bool one_process = true, all_in_mpi = true;
  for (int i = 0; i < size; i++) {
    one_process &=
        members[i].process == members[0].process && members[i].mpi_rank == members[0].mpi_rank;
    all_in_mpi &= members[i].mpi_rank >= 0;
  }
  if (!one_process && !all_in_mpi)
    return mla_fail(&call->error, MESHLA_ERROR_UNAVAILABLE,
                    "the mesh holds CPU devices of several processes, and those talk over MPI. "
                    "Start the job with mpirun, and call meshla.init() in every process");
  if (!mla_host_group_create(&c->group, one_process ? mla_threads_link : mla_mpi_link, size,
                             &call->error))
    return false;
  c->group.link_state = mla_world().handle;
  for (int i = 0; i < size; i++)
    c->group.addresses[i] = (mla_address){members[i].mpi_rank, members[i].place};
  mla_host_connect(&c->group, &c->comms);
  return true;
}

static bool connect_gpus(mla_call *call, mla_connection *c) {
  mla_nccl_handles handles = {0};
  c->own_nccl = !mla_borrows_nccl(call);
  const bool found = c->own_nccl ? mla_own_nccl(c->roster, &c->comms, &handles)
                                 : mla_borrow_nccl(call, c->comms.vertical.size,
                                                   c->comms.horizontal.size, &handles);
  return found && mla_nccl_connect(handles, &c->comms);
}

bool mla_connect(mla_call *call, int rows, int cols, mla_connection *connection) {
  const bool alone = rows * cols == 1;
  /* A single rank reads nothing, so that the host never waits for its GPU. */
  *connection = (mla_connection){.roster = alone ? NULL : mla_read_roster(call, rows * cols)};
  const int rank = connection->roster ? connection->roster->rank : 0;
  connection->comms = mla_grid_comms_arrange(call->device, rank, rows, cols, MESHLA_ROW_MAJOR);
  if (!connection->roster)
    return alone;
  return call->kind == MESHLA_CPU ? connect_cpus(call, connection) : connect_gpus(call, connection);
}

void mla_disconnect(const mla_call *call, mla_connection *connection) {
  if (connection->own_nccl && call->error.disconnected)
    mla_abandon_own_nccl(connection->roster, &connection->comms);
  mla_host_group_destroy(&connection->group);
  free(connection->roster);
}
