#include "device/stream.h"

#include <cuda_runtime_api.h>

/* Also clears the runtime's record of the failure, which a later kernel launch would report. */
static bool succeeded(cudaError_t result, const char *what, mla_error *error) {
  if (result == cudaSuccess)
    return true;
  cudaGetLastError();
  return mla_fail(error,
                  result == cudaErrorMemoryAllocation ? MESHLA_ERROR_MEMORY : MESHLA_ERROR_DEVICE,
                  "CUDA could not %s: %s", what, cudaGetErrorString(result));
}

static int ordinal(void) {
  int current = -1;
  cudaGetDevice(&current);
  return current;
}

static bool bus_id(char id[MLA_BUS_ID_BYTES], mla_error *error) {
  return succeeded(cudaDeviceGetPCIBusId(id, MLA_BUS_ID_BYTES, ordinal()), "locate the GPU", error);
}

static bool is_capturing(void *stream) {
  enum cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  cudaStreamIsCapturing(stream, &status);
  return status != cudaStreamCaptureStatusNone;
}

static bool poll_stream(void *stream, bool *idle, mla_error *error) {
  const cudaError_t result = cudaStreamQuery(stream);
  *idle = result != cudaErrorNotReady;
  return !*idle || succeeded(result, "finish the stream's work", error);
}

static bool copy(void *stream, void *to, const void *from, size_t bytes, mla_error *error) {
  return succeeded(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copy", error);
}

static bool clear(void *stream, void *to, size_t bytes, mla_error *error) {
  return succeeded(cudaMemsetAsync(to, 0, bytes, stream), "clear memory", error);
}

static void *allocate_pinned(size_t bytes, mla_error *error) {
  void *memory = NULL;
  return succeeded(cudaHostAlloc(&memory, bytes, cudaHostAllocPortable), "pin host memory", error)
             ? memory
             : NULL;
}

static void free_pinned(void *memory) {
  cudaFreeHost(memory);
}

const mla_stream_ops mla_cuda_stream_ops = {ordinal, bus_id, is_capturing,    poll_stream,
                                            copy,    clear,  allocate_pinned, free_pinned};
