#include "xla/linalg.h"

#include "cusolvermp/routines.h"
#include "device/backends.h"
#include "xla/connection.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static mla_driver_call call_for(const mla_problem *problem) {
  return (mla_driver_call){.problem = *problem, .engine = problem->engine ? mla_cusolvermp : NULL};
}

/* A build that lacks the device still traces, and objects only if the program is run there. */
static const mla_device_ops *tuned_for(meshla_device_kind kind) {
  const mla_device_ops *device = mla_device_backend(kind, &(mla_error){0});
  return device ? device : mla_device_backend(MESHLA_CPU, &(mla_error){0});
}

const mla_choices *meshla_private_choices(meshla_device_kind kind) {
  return &tuned_for(kind)->tuning.choices;
}

void meshla_private_plan(meshla_device_kind kind, mla_problem *problem,
                         const int64_t factor_grid[2], int64_t shapes[MLA_MOST_OPERANDS][3]) {
  mla_problem given = *problem;
  memcpy(problem->grid, factor_grid, sizeof problem->grid);
  mla_tune(problem, tuned_for(kind));
  memcpy(given.dimensions, problem->dimensions, sizeof given.dimensions);
  if (mla_driver_at(problem->driver)->order == MLA_AS_GIVEN)
    *problem = given;
  problem->slabs = problem->grid[MLA_COLS] != given.grid[MLA_COLS];
  for (int i = 0; i < MLA_MOST_OPERANDS; i++) {
    const mla_view v = mla_operand_shape(&given, i);
    memcpy(shapes[i], (int64_t[]){v.rows, v.cols, v.type}, sizeof shapes[i]);
  }
}

meshla_status meshla_private_workspace_bytes(meshla_device_kind kind, const mla_problem *problem,
                                             int64_t *bytes) {
  mla_error error = {0};
  mla_needs needs = {0};
  const mla_device_ops *device = mla_device_backend(kind, &error);
  if (device && mla_check_problem(problem, &error)) {
    mla_driver_call call = call_for(problem);
    /* They are never read, so any address serves. */
    for (int i = 0; i < MLA_MOST_OPERANDS; i++)
      call.operands[i] = &call;
    /* Padding comes last, so the first rank holds the most. */
    mla_measure(mla_drive_batch, &call, device,
                mla_grid_comms_arrange(NULL, 0, (int)problem->grid[MLA_ROWS],
                                       (int)problem->grid[MLA_COLS], MESHLA_ROW_MAJOR),
                &needs, &error);
  }
  *bytes = (int64_t)needs.bytes[MLA_DEVICE_MEMORY];
  return mla_publish(&error);
}

static int count_of(const mla_problem *p, mla_role role) {
  const mla_operand_spec *operands = mla_driver_at(p->driver)->operands;
  int count = 0;
  for (int i = 0; i < MLA_MOST_OPERANDS; i++)
    count += operands[i].name && operands[i].role == role;
  return count;
}

static bool bind_buffers(mla_call *call, mla_driver_call *to) {
  const mla_problem *p = &to->problem;
  const int written = count_of(p, MLA_WRITTEN), read = count_of(p, MLA_READ);
  const int given = written + read, fresh = count_of(p, MLA_FRESH);
  if (!mla_expect_buffers(call, 1 + given, written + 1 + fresh))
    return false;
  for (int i = 0; i < given + fresh; i++) {
    const xla_buffer *buffer = i < written ? mla_result(call, i)
                               : i < given ? mla_operand(call, 1 + i)
                                           : mla_result(call, i - read + 1);
    const mla_view shape = mla_operand_shape(p, i);
    if (mla_element_count(buffer) != mla_max(p->batch, 1) * shape.rows * shape.cols)
      return mla_malformed(call);
    to->operands[i] = buffer->data;
  }
  return true;
}

bool mla_read_problem(mla_call *call, mla_problem *p, char title[MLA_TITLE_BYTES]) {
  const mla_integers attribute = mla_attribute(call, "problem");
  if (attribute.count * sizeof(int64_t) != sizeof *p ||
      attribute.values[0] != meshla_private_driver_version())
    return mla_fail(
        &call->error, MESHLA_ERROR_ARGUMENT,
        "this program was traced with another version of meshla. Trace or export it again");
  memcpy(p, attribute.values, sizeof *p);
  if (!mla_check_problem(p, &call->error))
    return false;
  const mla_dimension *d = p->dimensions;
  (void)snprintf(title, MLA_TITLE_BYTES,
                 "%s(%s, m=%" PRId64 ", n=%" PRId64 ", k=%" PRId64 ", tile=%" PRId64 ")",
                 mla_driver_at(p->driver)->title,
                 (const char *[]){"float32", "float64", "complex64", "complex128"}[p->type],
                 d[MLA_M].size, d[MLA_N].size, d[MLA_K].size, d[MLA_M].tile);
  return true;
}

static void linalg(mla_call *call) {
  mla_problem p;
  char title[MLA_TITLE_BYTES];
  if (!mla_read_problem(call, &p, title))
    return;
  mla_driver_call driver = call_for(&p);
  const int rows = (int)p.grid[MLA_ROWS], cols = (int)p.grid[MLA_COLS];
  if (!call->device) {
    mla_request_connection(call, rows, cols);
    return;
  }
  if (!bind_buffers(call, &driver))
    return;

  mla_connection connection;
  if (mla_connect(call, rows, cols, &connection)) {
    const xla_buffer *workspace = mla_result(call, count_of(&p, MLA_WRITTEN));
    if (driver.engine && call->kind == MESHLA_CUDA)
      mla_connection_nccl(&connection, &driver.nccl);
    mla_job_run(title, &connection.comms,
                (mla_job){mla_drive_batch, &driver, mla_fingerprint("driver", &p, sizeof p)},
                workspace->data, (size_t)mla_element_count(workspace));
  }
  mla_disconnect(call, &connection);
}

xla_error *meshla_private_xla_linalg(xla_frame *frame) {
  return mla_handle(frame, linalg);
}
