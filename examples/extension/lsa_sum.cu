/* A kernel that meets its peers by itself, through NCCL's device API (2.28 or later).
 *
 * Each rank posts its operand, waits at an LSA barrier, and adds up what its team has posted. The
 * team is the ranks whose memory this GPU can load from and store to. The results are that sum and
 * the team's size. */
#include <meshla/ffi.h>

#include <nccl_device.h>

static __global__ void sum_over_team(ncclDevComm comm, ncclDevResourceHandle board, const float *x,
                                     int64_t count, float *sum, int32_t *team_size) {
  ncclLsaBarrierSession<ncclCoopCta> barrier(ncclCoopCta(), comm, ncclTeamTagLsa(), 0);
  auto *mine = static_cast<float *>(ncclGetResourceBufferLocalPointer(comm, board));
  for (int64_t i = threadIdx.x; i < count; i += blockDim.x)
    mine[i] = x[i];
  barrier.sync(ncclCoopCta(), cuda::memory_order_acq_rel);

  for (int64_t i = threadIdx.x; i < count; i += blockDim.x) {
    float total = 0;
    for (int peer = 0; peer < comm.lsaSize; peer++)
      total += static_cast<const float *>(ncclGetResourceBufferLsaPointer(comm, board, peer))[i];
    sum[i] = total;
  }
  if (threadIdx.x == 0)
    *team_size = comm.lsaSize;
  /* No rank's board may go while another still reads it. */
  barrier.sync(ncclCoopCta(), cuda::memory_order_acq_rel);
}

/* The communicator may be non-blocking. */
static ncclResult_t finish(ncclComm_t comm, ncclResult_t result) {
  while (result == ncclInProgress) {
    const ncclResult_t query = ncclCommGetAsyncError(comm, &result);
    result = query == ncclSuccess ? result : query;
  }
  return result;
}

static bool has_expected_buffers(const meshla_ffi_call *call) {
  const meshla_ffi_buffer *in = call->operands, *out = call->results;
  return call->operand_count == 1 && call->result_count == 2 && in[0].type == MESHLA_FFI_FLOAT32 &&
         in[0].count > 0 && out[0].bytes == in[0].bytes && out[1].bytes == sizeof(int32_t);
}

static meshla_status sum(const meshla_ffi_call *call) {
  if (!has_expected_buffers(call))
    return meshla_ffi_fail(call, MESHLA_ERROR_ARGUMENT,
                           "pass float32 values, and as results the like and one int32");
  ncclComm_t comm = nullptr;
  if (const meshla_status status = meshla_ffi_nccl_comm(call, &comm))
    return status;

  const meshla_ffi_buffer x = call->operands[0];
  ncclDevResourceHandle board = 0;
  ncclDevResourceRequirements room = {};
  room.bufferSize = x.bytes;
  room.bufferAlign = 128;
  room.outBufferHandle = &board;
#ifdef NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER
  ncclDevCommRequirements needs = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
#else
  ncclDevCommRequirements needs = {};
#endif
  needs.resourceRequirementsList = &room;
  needs.lsaBarrierCount = 1;

  /* The communicator is lent for this call, and so the device's view of it lasts no longer. To
   * keep one, make it from a communicator of your own, which ncclCommSplit gives. */
  ncclDevComm on_device = {};
  const ncclResult_t made = finish(comm, ncclDevCommCreate(comm, &needs, &on_device));
  if (made == ncclInvalidUsage)
    return meshla_ffi_fail(call, MESHLA_ERROR_UNAVAILABLE,
                           "NCCL refuses its device API for these ranks. Use GPUs that can reach "
                           "each other's memory, and build with the headers of the NCCL in use");
  if (made != ncclSuccess)
    return meshla_ffi_fail(call, MESHLA_ERROR_TRANSPORT, ncclGetErrorString(made));

  auto *stream = static_cast<cudaStream_t>(call->stream);
  sum_over_team<<<1, 256, 0, stream>>>(on_device, board, static_cast<const float *>(x.data),
                                       x.count, static_cast<float *>(call->results[0].data),
                                       static_cast<int32_t *>(call->results[1].data));
  const cudaError_t launched = cudaGetLastError();
  const cudaError_t ran = launched == cudaSuccess ? cudaStreamSynchronize(stream) : launched;
  finish(comm, ncclDevCommDestroy(comm, &on_device));
  return ran == cudaSuccess ? MESHLA_SUCCESS
                            : meshla_ffi_fail(call, MESHLA_ERROR_DEVICE, cudaGetErrorString(ran));
}

MESHLA_FFI_HANDLER(lsa_sum, sum);
