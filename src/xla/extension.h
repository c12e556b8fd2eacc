/* Runs other libraries' handlers. A compiled program holds only a handler's name. Its attributes:
 *
 *   "handler"              its name's bytes, and zeros up to the end of a word
 *   "size"                 the number of ranks
 *   "operands", "results"  where each of the handler's buffers is among XLA's
 *   "user_..."             the caller's own */
#ifndef MLA_XLA_EXTENSION_H
#define MLA_XLA_EXTENSION_H

#include "xla/abi.h"

#include <meshla/ffi.h>

MESHLA_API xla_error *meshla_private_xla_extension(xla_frame *frame);

/* A name and a kind of device take one handler, for as long as the process lives. */
MESHLA_API meshla_status meshla_private_register(const char *name, meshla_device_kind kind,
                                                 const meshla_ffi_handler *handler);

#endif
