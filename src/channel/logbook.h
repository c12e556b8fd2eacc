/* MPI4JAX_DEBUG's two lines for each call, in the form that mpi4jax gives them. */
#ifndef MLA_CHANNEL_LOGBOOK_H
#define MLA_CHANNEL_LOGBOOK_H

#include "channel/request.h"

typedef struct mla_log_entry {
  unsigned number;
  double start;
} mla_log_entry;

mla_log_entry mla_log_start(const mla_shipment *shipment);
void mla_log_end(const mla_shipment *shipment, mla_log_entry entry);

#endif
