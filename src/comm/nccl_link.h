/* Collectives between GPUs, on the NCCL that the process has loaded. */
#ifndef MLA_COMM_NCCL_LINK_H
#define MLA_COMM_NCCL_LINK_H

#include "comm/comm.h"

typedef struct mla_nccl_id {
  char bytes[128];
} mla_nccl_id;

/* A grid's ncclComm_t handles. One that would have a single rank may be NULL. */
typedef struct mla_nccl_handles {
  void *all, *vertical, *horizontal;
} mla_nccl_handles;

/* Uses handles that stay their owner's, and checks that they number the ranks as `comms` does. */
bool mla_nccl_connect(mla_nccl_handles handles, mla_grid_comms *comms);

bool mla_nccl_draw_id(mla_nccl_id *id, mla_error *error);

/* Collective. Makes new communicators on the current GPU, all ranks giving the same id. */
bool mla_nccl_create(mla_nccl_id id, const mla_grid_comms *comms, mla_nccl_handles *handles);

/* Ends the pending work of communicators that mla_nccl_create made, and frees them. */
void mla_nccl_abort(mla_nccl_handles handles);

#endif
