#include "xla/linalg.h"

#include "xla/connection.h"

#include <string.h>

meshla_status meshla_private_workspace_bytes(meshla_device_kind kind,
                                             const mla_sharded_problem *problem, int64_t *bytes) {
  mla_error error = {0};
  *bytes = 0;
  const mla_device_ops *backend = mla_device_backend(kind, &error);
  if (!backend || !mla_sharded_check(*problem, &error))
    return mla_publish(&error);
  /* Padding comes last, so the first rank holds the most. */
  const mla_grid_comms comms = mla_grid_comms_arrange(NULL, 0, (int)problem->grid_rows,
                                                      (int)problem->grid_cols, MESHLA_ROW_MAJOR);
  mla_sharded_call call = {.problem = *problem, .backend = backend, .comms = &comms};
  const mla_job job = mla_sharded_job(&call, &error);
  if (mla_ok(&error))
    *bytes = (int64_t)mla_job_device_bytes(job);
  mla_sharded_release(&call);
  return mla_publish(&error);
}

static bool bind_buffers(mla_call *call, mla_sharded_call *to) {
  const mla_sharded_problem p = to->problem;
  const bool factors = mla_sharded_factors(p);
  if (!mla_expect_buffers(call, factors ? 2 : 3, factors ? 4 : 2))
    return false;
  const xla_buffer *result = mla_result(call, 0), *a = factors ? result : mla_operand(call, 2);
  if (result->data != mla_operand(call, 1)->data ||
      mla_element_count(a) * p.grid_rows * p.grid_cols != p.padded * p.padded ||
      (!factors && mla_element_count(result) * p.grid_rows != p.padded * p.local_sides))
    return mla_malformed(call);
  to->a = a->data;
  if (factors) {
    to->info = mla_result(call, 2)->data;
    to->log_determinant = mla_result(call, 3)->data;
  } else {
    to->b = result->data;
  }
  return true;
}

static void linalg(mla_call *call) {
  const mla_integers attribute = mla_attribute(call, "problem");
  mla_sharded_call sharded = {0};
  if (attribute.count * sizeof(int64_t) != sizeof sharded.problem) {
    mla_malformed(call);
    return;
  }
  memcpy(&sharded.problem, attribute.values, sizeof sharded.problem);
  if (!mla_sharded_check(sharded.problem, &call->error))
    return;
  const int rows = (int)sharded.problem.grid_rows, cols = (int)sharded.problem.grid_cols;
  if (!call->device) {
    mla_request_connection(call, rows, cols);
    return;
  }
  if (!bind_buffers(call, &sharded))
    return;

  mla_connection connection;
  if (mla_connect(call, rows, cols, &connection)) {
    const xla_buffer *workspace = mla_result(call, 1);
    sharded.backend = call->device->ops;
    sharded.comms = &connection.comms;
    mla_job_run(&connection.comms.all, mla_sharded_job(&sharded, &call->error), workspace->data,
                (size_t)mla_element_count(workspace));
    mla_sharded_release(&sharded);
  }
  mla_disconnect(call, &connection);
}

xla_error *meshla_private_xla_linalg(xla_frame *frame) {
  return mla_handle(frame, linalg);
}
