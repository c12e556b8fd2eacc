/* The drivers, for JAX. The attribute "problem" is an mla_problem.
 *
 *   (rank_table, written..., read...)  ->  (written..., workspace, fresh...)
 *
 * A written result starts as its operand. */
#pragma once

#include "dist/job.h"
#include "driver/batch.h"
#include "xla/call.h"

MESHLA_API xla_error *meshla_private_xla_linalg(xla_frame *frame);

/* Reads and checks that attribute, and names the call. */
bool mla_read_problem(mla_call *call, mla_problem *problem, char title[MLA_TITLE_BYTES]);

MESHLA_API const mla_choices *meshla_private_choices(meshla_device_kind kind);

/* Gives a problem its tiles and, if it factors, that grid. Reports the rows, columns and type of
 * each operand's buffer. */
MESHLA_API void meshla_private_plan(meshla_device_kind kind, mla_problem *problem,
                                    const int64_t factor_grid[2],
                                    int64_t shapes[MLA_MOST_OPERANDS][3]);

/* The workspace that suffices on every rank. Needs no device. */
MESHLA_API meshla_status meshla_private_workspace_bytes(meshla_device_kind kind,
                                                        const mla_problem *problem, int64_t *bytes);
