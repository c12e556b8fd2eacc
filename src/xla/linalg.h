/* The routines of linalg/sharded.h, for JAX. The attribute "problem" is an mla_sharded_problem.
 *
 *   to factor:  (roster, a)     ->  (a, workspace, info, log determinant)
 *   to solve:   (roster, b, l)  ->  (b, workspace)
 *
 * The first result is the second operand's memory. */
#ifndef MLA_XLA_LINALG_H
#define MLA_XLA_LINALG_H

#include "linalg/sharded.h"
#include "xla/abi.h"

MESHLA_API xla_error *meshla_private_xla_linalg(xla_frame *frame);

/* The workspace that suffices on every rank. Needs no device. */
MESHLA_API meshla_status meshla_private_workspace_bytes(meshla_device_kind kind,
                                                        const mla_sharded_problem *problem,
                                                        int64_t *bytes);

#endif
