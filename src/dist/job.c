#include "dist/job.h"

#include "base/deadline.h"

#include <stdlib.h>
#include <string.h>

static uint64_t fnv1a(uint64_t hash, const void *data, size_t bytes) {
  for (size_t i = 0; i < bytes; i++)
    hash = (hash ^ ((const unsigned char *)data)[i]) * 0x100000001b3;
  return hash;
}

uint64_t mla_fingerprint(const char *name, const void *values, size_t bytes) {
  return fnv1a(fnv1a(0xcbf29ce484222325, name, strlen(name)), values, bytes);
}

static void measure(mla_job job, size_t needed[MLA_MEMORY_COUNT]) {
  job.routine(job.arguments, (mla_workspace){.peak = needed});
}

size_t mla_job_device_bytes(mla_job job) {
  size_t needed[MLA_MEMORY_COUNT] = {0};
  measure(job, needed);
  return needed[MLA_DEVICE_MEMORY];
}

static mla_workspace prepare(mla_device *device, mla_job job, void *memory, size_t bytes) {
  size_t needed[MLA_MEMORY_COUNT] = {0};
  measure(job, needed);
  mla_workspace workspace = {{memory, malloc(needed[MLA_HOST_MEMORY] + 1)}, {0}, NULL};
  if (!workspace.base[MLA_HOST_MEMORY])
    mla_fail(device->error, MESHLA_ERROR_MEMORY, "out of host memory");
  if (!memory && needed[MLA_DEVICE_MEMORY] > 0)
    workspace.base[MLA_DEVICE_MEMORY] = device->ops->allocate(device, needed[MLA_DEVICE_MEMORY]);
  if (memory && bytes < needed[MLA_DEVICE_MEMORY])
    mla_fail(device->error, MESHLA_ERROR_ARGUMENT,
             "the workspace has %zu bytes and %zu are needed. Was this program compiled with "
             "another version of meshla?",
             bytes, needed[MLA_DEVICE_MEMORY]);
  if (mla_ok(device->error))
    device->ops->reserve(device, job.panels, workspace.base[MLA_DEVICE_MEMORY],
                         needed[MLA_DEVICE_MEMORY]);
  return workspace;
}

void mla_job_run(const mla_comm *all, mla_job job, void *memory, size_t bytes) {
  mla_device *device = all->device;
  mla_workspace workspace = {0};
  const bool ready = mla_check_timeout_setting(device->error) && mla_ok(device->error);
  if (ready)
    workspace = prepare(device, job, memory, bytes);
  if (mla_agree(all, job.fingerprint) && ready) {
    job.routine(job.arguments, workspace);
    mla_agree(all, job.fingerprint);
  }
  if (!memory && workspace.base[MLA_DEVICE_MEMORY])
    device->ops->release(device, workspace.base[MLA_DEVICE_MEMORY]);
  free(workspace.base[MLA_HOST_MEMORY]);
}
