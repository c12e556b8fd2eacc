/* Picks the transport for a call, from where its ranks turn out to be. */
#ifndef MLA_XLA_CONNECTION_H
#define MLA_XLA_CONNECTION_H

#include "comm/host.h"
#include "xla/roster.h"

typedef struct mla_connection {
  mla_grid_comms comms;
  mla_roster *roster;
  mla_host_group group;
  bool own_nccl;
} mla_connection;

/* The prepare stage's part. */
void mla_request_connection(mla_call *call, int rows, int cols);

/* Follow it with mla_disconnect whether or not it worked. */
bool mla_connect(mla_call *call, int rows, int cols, mla_connection *connection);
void mla_disconnect(const mla_call *call, mla_connection *connection);

#endif
