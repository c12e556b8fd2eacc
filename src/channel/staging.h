/* Showing a shipment's memory to MPI, which knows nothing of streams. On the CPU these do nothing.
 */
#ifndef MLA_CHANNEL_STAGING_H
#define MLA_CHANNEL_STAGING_H

#include "channel/channel.h"

/* Waits for the stream's work so far. */
bool mla_settle(mla_shipment *shipment);

/* What MPI is to read, and where it is to write: the GPU's own memory if `direct`, else pinned. */
bool mla_stage_outgoing(mla_channel *channel, mla_shipment *shipment, bool direct,
                        const void **from);
bool mla_stage_incoming(mla_channel *channel, mla_shipment *shipment, bool direct, void **to);

/* Brings the start of the result from `staged`, which may be reused afterwards. */
bool mla_unstage(mla_shipment *shipment, const void *staged, size_t bytes);

/* Frees pinned memory that is too large to keep. */
void mla_trim_staging(mla_channel *channel);

/* These two work on either device, in the stream's order. */
bool mla_copy_bytes(const mla_shipment *shipment, void *to, const void *from, size_t bytes);
bool mla_clear_bytes(const mla_shipment *shipment, void *to, size_t bytes);

void mla_note_route(mla_shipment *shipment, mla_route route);

#endif
