/* NCCL's calls go on the caller's stream, and the host does not wait for them. */
#ifndef MLA_CHANNEL_OVER_NCCL_H
#define MLA_CHANNEL_OVER_NCCL_H

#include "channel/channel.h"

/* Whether NCCL has this collective, type and reduction. The same on every rank. */
bool mla_nccl_can(const mla_request *request);

/* Collective, on the CPU too, for a channel that is connected and not MLA_DECIDED. Gives it an NCCL
 * communicator if every rank is on a GPU of its own. */
bool mla_decide_on_nccl(mla_channel *channel, mla_shipment *shipment);

bool mla_collect_over_nccl(const mla_channel *channel, mla_shipment *shipment);

/* Either rank may be MLA_NO_RANK. */
bool mla_exchange_over_nccl(const mla_channel *channel, mla_shipment *shipment, int64_t dest,
                            int64_t source, size_t incoming_bytes);

#endif
