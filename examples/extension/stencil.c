/* Two handlers for a field whose rows are split over the ranks. The same code serves CPUs and GPUs,
 * since meshla moves the data. heat.py uses them. */
#include <meshla/ffi.h>

/* Fills the first and last row of a block with the nearest inner rows of its neighbours. At the
 * field's edges they stay as they are, unless the attribute `periodic` is true. */
static meshla_status exchange_halo(const meshla_ffi_call *call) {
  if (call->result_count != 1 || call->results[0].ndim < 1 || call->results[0].shape[0] < 3)
    return meshla_ffi_fail(call, MESHLA_ERROR_ARGUMENT, "pass one block of at least three rows");
  const meshla_ffi_buffer block = call->results[0];
  const meshla_ffi_buffer flag = meshla_ffi_attribute(call, "periodic");
  const int periodic = flag.type == MESHLA_FFI_BOOL && *(const char *)flag.data;

  const int first = 0, last = call->size - 1, nobody = -1;
  const int above = call->rank > first ? call->rank - 1 : periodic ? last : nobody;
  const int below = call->rank < last ? call->rank + 1 : periodic ? first : nobody;
  const size_t row = block.bytes / (size_t)block.shape[0];
  char *top = block.data, *bottom = top + block.bytes - row;

  meshla_ffi_send_receive(call, top + row, above, bottom, below, row);
  return meshla_ffi_send_receive(call, bottom - row, below, top, above, row);
}

MESHLA_FFI_HANDLER(stencil_exchange_halo, exchange_halo);

/* The sum of the ranks' operands, on every rank. */
static meshla_status sum(const meshla_ffi_call *call) {
  if (call->operand_count != 1 || call->result_count != 1 ||
      call->operands[0].bytes != call->results[0].bytes)
    return meshla_ffi_fail(call, MESHLA_ERROR_ARGUMENT, "pass one operand, and a result like it");
  const meshla_ffi_buffer x = call->operands[0];
  return meshla_ffi_all_reduce(call, x.data, call->results[0].data, x.count, x.type,
                               MESHLA_FFI_SUM);
}

MESHLA_FFI_HANDLER(stencil_sum, sum);
