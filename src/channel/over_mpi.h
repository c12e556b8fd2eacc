#ifndef MLA_CHANNEL_OVER_MPI_H
#define MLA_CHANNEL_OVER_MPI_H

#include "channel/channel.h"

/* Any collective of any length, by MPI's own. The channel must be connected. */
bool mla_collect_over_mpi(mla_channel *channel, mla_shipment *shipment);

#endif
