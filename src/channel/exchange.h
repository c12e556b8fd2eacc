#ifndef MLA_CHANNEL_EXCHANGE_H
#define MLA_CHANNEL_EXCHANGE_H

#include "channel/channel.h"

/* A send, a receive or both at once, on a channel that has a post. What a short message leaves of
 * the result is zero. */
bool mla_exchange_by_post(mla_channel *channel, mla_shipment *shipment);

#endif
