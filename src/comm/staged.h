/* Carries a GPU's buffers over a transport that takes only host memory, by copying them. */
#ifndef MLA_COMM_STAGED_H
#define MLA_COMM_STAGED_H

#include "comm/comm.h"

/* Each operation calls the same one of the communicator's own table. */
extern const mla_comm_ops mla_staged_ops;

#endif
