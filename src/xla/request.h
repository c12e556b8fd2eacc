/* meshla.mpi's operations. The attribute "request" is an mla_request, and a call has an operand or
 * a result only where this rank reads or writes one. */
#ifndef MLA_XLA_REQUEST_H
#define MLA_XLA_REQUEST_H

#include "xla/call.h"

MESHLA_API xla_error *meshla_private_xla_request(xla_frame *frame);

#endif
