/* Communicators that the user lends to meshla.Comm.
 *
 * A compiled program names one, in the attribute "comm", by its number in the order of lending. So
 * the program holds no handle, and means the same in the next run. The number is also the id of its
 * channel. */
#ifndef MLA_XLA_LENT_H
#define MLA_XLA_LENT_H

#include "comm/mpi_link.h"
#include "comm/nccl_link.h"
#include "xla/call.h"

typedef struct mla_lent {
  int rank, size;
  mla_mpi_handle mpi; /* our duplicate of the user's; or else... */
  void *nccl;         /* ...the user's own, which is never destroyed or aborted here */
} mla_lent;

bool mla_names_lent(const mla_call *call);

/* The call has the communicator to itself until it gives it back. NULL after an error. */
mla_lent *mla_take_lent(mla_call *call, int size);
void mla_give_back_lent(mla_lent *lent, bool disconnected);

/* Collective the first time for each shape of grid. */
bool mla_lent_nccl(mla_lent *lent, const mla_grid_comms *comms, mla_nccl_handles *handles);

/* What Python learns of a new one. */
typedef struct mla_loan {
  int64_t number, rank, size;
} mla_loan;

/* Collective. `mpi_comm` points to an MPI_Comm. */
MESHLA_API meshla_status meshla_private_lend_mpi(const void *mpi_comm, mla_loan *loan);
MESHLA_API meshla_status meshla_private_lend_nccl(void *nccl_comm, mla_loan *loan);

/* Collective. As MPI_Comm_split. The loan's size is 0 for a negative `color`. */
MESHLA_API meshla_status meshla_private_lend_part(int64_t number, int color, int key,
                                                  mla_loan *loan);

/* Collective, and once only. MPI's world if meshla has joined it, and else this process alone. */
MESHLA_API meshla_status meshla_private_lend_world(mla_loan *loan);

/* Collective. Frees what meshla made from the communicator. */
MESHLA_API meshla_status meshla_private_end_loan(int64_t number);

#endif
