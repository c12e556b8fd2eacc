/* The channel that stands for one of the user's MPI communicators.
 *
 * Its ranks must come to the same id without a message, since tracing never communicates and the
 * user's communicator is the user's alone. MPI_COMM_WORLD and its duplicates are known by their
 * descent, which MPI reports. Any other is known by its list of processes. */
#ifndef MLA_CHANNEL_IDENTITY_H
#define MLA_CHANNEL_IDENTITY_H

#include "channel/channel.h"

/* Both number the ranks as MPI_COMM_WORLD does. Communicators are made from `parent`. */
bool mla_start_identities(mla_post *post, mla_mpi_handle parent, mla_error *error);

/* Local. `mpi_comm` points to an MPI_Comm. */
MESHLA_API meshla_status meshla_private_find_channel(const void *mpi_comm,
                                                     mla_channel_facts *facts);

/* Folds bytes into a hash. */
uint64_t mla_hash(uint64_t hash, const void *data, size_t bytes);

#endif
