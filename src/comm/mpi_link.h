/* The link between processes. Its state is a duplicate communicator that carries only our traffic.
 */
#ifndef MLA_COMM_MPI_LINK_H
#define MLA_COMM_MPI_LINK_H

#include "comm/host.h"
#include "comm/mpi_library.h"

typedef struct mla_mpi_comm {
  mla_mpi_handle handle;
  int rank, size;
} mla_mpi_comm;

/* Both are collective. `original` points to an MPI_Comm. */
bool mla_mpi_duplicate(const void *original, mla_mpi_comm *comm, mla_error *error);
void mla_mpi_release(mla_mpi_handle handle);

mla_link mla_mpi_link;

#endif
