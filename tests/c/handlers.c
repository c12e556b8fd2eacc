/* Handlers for tests/test_ffi.py and tests/test_comm.py. With WITH_MPI it is built by mpicc. */
#include <meshla/ffi.h>

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

static int integer(const meshla_ffi_call *call, const char *name) {
  return (int)*(const int64_t *)meshla_ffi_attribute(call, name).data;
}

static meshla_status all_reduce(const meshla_ffi_call *call) {
  const meshla_ffi_buffer x = call->operands[0];
  return meshla_ffi_all_reduce(call, x.data, call->results[0].data, x.count, x.type,
                               (meshla_ffi_operator)integer(call, "operation"));
}
MESHLA_FFI_HANDLER(test_all_reduce, all_reduce);

/* (x, one part for each rank) -> (all gathered, x from the root in place, parts exchanged, x from
 * `shift` ranks before) */
static meshla_status move(const meshla_ffi_call *call) {
  const meshla_ffi_buffer x = call->operands[0], *out = call->results;
  const int shift = integer(call, "shift") % call->size;
  meshla_ffi_all_gather(call, x.data, out[0].data, x.bytes);
  meshla_ffi_all_to_all(call, call->operands[1].data, out[2].data, x.bytes);
  meshla_ffi_send_receive(call, x.data, (call->rank + shift) % call->size, out[3].data,
                          (call->rank + call->size - shift) % call->size, x.bytes);
  return meshla_ffi_broadcast(call, out[1].data, x.bytes, integer(call, "root"));
}
MESHLA_FFI_HANDLER(test_move, move);

/* On the CPU: (its rank, size and transport; the attribute "value"; that one's type and shape). */
static meshla_status describe(const meshla_ffi_call *call) {
  const meshla_ffi_buffer value = meshla_ffi_attribute(call, "value");
  const int32_t place[] = {call->rank, call->size, (int32_t)call->transport};
  memcpy(call->results[0].data, place, sizeof place);
  if (value.bytes != call->results[1].bytes)
    return meshla_ffi_fail(call, MESHLA_ERROR_ARGUMENT, "the attribute has another size");
  if (value.data)
    memcpy(call->results[1].data, value.data, value.bytes);
  int32_t *form = call->results[2].data;
  form[0] = (int32_t)value.type;
  for (int i = 0; i < value.ndim; i++)
    form[i + 1] = (int32_t)value.shape[i];
  return MESHLA_SUCCESS;
}
MESHLA_FFI_HANDLER(test_describe, describe);

static meshla_status fail_on_last(const meshla_ffi_call *call) {
  if (call->rank == call->size - 1)
    meshla_ffi_fail(call, MESHLA_ERROR_MEMORY, meshla_ffi_attribute(call, "message").data);
  return meshla_ffi_agree(call);
}
MESHLA_FFI_HANDLER(test_fail_on_last, fail_on_last);

static meshla_status return_status(const meshla_ffi_call *call) {
  return (meshla_status)integer(call, "status");
}
MESHLA_FFI_HANDLER(test_return_status, return_status);

MESHLA_API int test_calls_counted;

static meshla_status count(const meshla_ffi_call *call) {
  test_calls_counted++;
  return meshla_ffi_agree(call);
}
MESHLA_FFI_HANDLER(test_count, count);

MESHLA_API const meshla_ffi_handler test_from_the_future = {"meshla", MESHLA_FFI_VERSION + 1,
                                                            return_status};

/* Sums float32 values with the NCCL that the process has loaded. */
static meshla_status nccl_sum(const meshla_ffi_call *call) {
  enum { NCCL_FLOAT32 = 7, NCCL_SUM = 0 };
  void *comm = NULL;
  const meshla_status status = meshla_ffi_nccl_comm(call, (void *)&comm);
  if (status != MESHLA_SUCCESS)
    return status;
  int (*reduce)(const void *, void *, size_t, int, int, void *, void *) = NULL;
  *(void **)&reduce = dlsym(dlopen("libnccl.so.2", RTLD_NOW | RTLD_NOLOAD), "ncclAllReduce");
  const int result =
      reduce(call->operands[0].data, call->results[0].data, (size_t)call->operands[0].count,
             NCCL_FLOAT32, NCCL_SUM, comm, call->stream);
  char message[48];
  (void)snprintf(message, sizeof message, "ncclAllReduce returned %d", result);
  return result ? meshla_ffi_fail(call, MESHLA_ERROR_TRANSPORT, message) : MESHLA_SUCCESS;
}
MESHLA_FFI_HANDLER(test_nccl_sum, nccl_sum);

#ifdef WITH_MPI
#include <mpi.h>

/* Running sums of float32 values, which show the order of the ranks. */
static meshla_status mpi_scan(const meshla_ffi_call *call) {
  MPI_Comm comm = MPI_COMM_NULL;
  const meshla_status status = meshla_ffi_mpi_comm(call, &comm);
  if (status != MESHLA_SUCCESS)
    return status;
  const int result = MPI_Scan(call->operands[0].data, call->results[0].data,
                              (int)call->operands[0].count, MPI_FLOAT, MPI_SUM, comm);
  return result == MPI_SUCCESS ? MESHLA_SUCCESS : MESHLA_ERROR_TRANSPORT;
}
#else
static meshla_status mpi_scan(const meshla_ffi_call *call) {
  void *comm = NULL;
  return meshla_ffi_mpi_comm(call, (void *)&comm);
}
#endif
MESHLA_FFI_HANDLER(test_mpi_scan, mpi_scan);
