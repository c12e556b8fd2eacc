/* The usual collectives on plain bytes, made of comm.h's messages. They take any length, zero
 * included, and also serve a single rank. `from` and `to` do not overlap. */
#ifndef MLA_COMM_COLLECTIVES_H
#define MLA_COMM_COLLECTIVES_H

#include "comm/comm.h"

enum { MLA_NOBODY = -1 };

void mla_send_receive(const mla_comm *comm, const void *from, int destination, void *to, int source,
                      size_t bytes);

/* Both are collective. `bytes` is what one rank sends to one rank. */
void mla_all_gather(const mla_comm *comm, const void *from, void *to, size_t bytes);
void mla_all_to_all(const mla_comm *comm, const void *from, void *to, size_t bytes);

#endif
