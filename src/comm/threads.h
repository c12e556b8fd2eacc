/* The link between ranks that are threads of one process. */
#ifndef MLA_COMM_THREADS_H
#define MLA_COMM_THREADS_H

#include "comm/host.h"

mla_link mla_threads_link;

#endif
