/* Handlers that JAX calls on every rank of a group, with that group's communicator.
 *
 * meshla speaks to XLA for them, and everything here is reached through the call. So a library of
 * handlers includes nothing of XLA's, links to nothing of meshla's, and needs no new build for a
 * new JAX or a new meshla. Python registers and calls it with meshla.ffi.
 *
 *   static meshla_status total(const meshla_ffi_call *call) {
 *     const meshla_ffi_buffer x = call->operands[0], y = call->results[0];
 *     return meshla_ffi_all_reduce(call, x.data, y.data, x.count, x.type, MESHLA_FFI_SUM);
 *   }
 *   MESHLA_FFI_HANDLER(my_total, total);
 *
 * Several ranks of one process run their handlers at the same time, each on its own thread. */
#ifndef MESHLA_FFI_H
#define MESHLA_FFI_H

#include <meshla/meshla.h>
#include <stddef.h>

/* Rises when members are appended to meshla_ffi_call or meshla_ffi_api; nothing else ever changes.
 * meshla runs handlers of its own version and of every earlier one. */
#define MESHLA_FFI_VERSION 1

#ifdef __cplusplus
extern "C" {
#define MESHLA_FFI_EXPORT extern "C" MESHLA_API
#else
#define MESHLA_FFI_EXPORT MESHLA_API
#endif

/* Numbered as in XLA. */
typedef enum meshla_ffi_type {
  MESHLA_FFI_NONE = 0,
  MESHLA_FFI_BOOL = 1,
  MESHLA_FFI_INT8 = 2,
  MESHLA_FFI_INT16 = 3,
  MESHLA_FFI_INT32 = 4,
  MESHLA_FFI_INT64 = 5,
  MESHLA_FFI_UINT8 = 6,
  MESHLA_FFI_UINT16 = 7,
  MESHLA_FFI_UINT32 = 8,
  MESHLA_FFI_UINT64 = 9,
  MESHLA_FFI_FLOAT16 = 10,
  MESHLA_FFI_FLOAT32 = 11,
  MESHLA_FFI_FLOAT64 = 12,
  MESHLA_FFI_COMPLEX64 = 15,
  MESHLA_FFI_BFLOAT16 = 16,
  MESHLA_FFI_COMPLEX128 = 18
} meshla_ffi_type;

typedef enum meshla_ffi_operator {
  MESHLA_FFI_SUM = 0,
  MESHLA_FFI_MIN = 1,
  MESHLA_FFI_MAX = 2
} meshla_ffi_operator;

typedef enum meshla_ffi_transport {
  MESHLA_FFI_THREADS = 0,
  MESHLA_FFI_MPI = 1,
  MESHLA_FFI_NCCL = 2
} meshla_ffi_transport;

/* A dense array in row-major order. */
typedef struct meshla_ffi_buffer {
  void *data;
  size_t bytes;
  int64_t count; /* of elements */
  const int64_t *shape;
  int ndim;
  meshla_ffi_type type;
} meshla_ffi_buffer;

typedef struct meshla_ffi_api meshla_ffi_api;

/* It, and all that it leads to, is valid until the handler returns. */
typedef struct meshla_ffi_call {
  const meshla_ffi_api *api;
  int rank, size; /* as jax.lax.axis_index and axis_size give them */
  meshla_device_kind device;
  meshla_ffi_transport transport;
  void *stream; /* the cudaStream_t for all of the handler's work; NULL on the CPU */
  int operand_count, result_count;
  const meshla_ffi_buffer *operands, *results; /* in the device's memory */
} meshla_ffi_call;

/* Call these through the functions below. */
struct meshla_ffi_api {
  meshla_ffi_buffer (*attribute)(const meshla_ffi_call *, const char *);
  meshla_status (*fail)(const meshla_ffi_call *, meshla_status, const char *);
  meshla_status (*agree)(const meshla_ffi_call *);
  meshla_status (*all_reduce)(const meshla_ffi_call *, const void *, void *, int64_t,
                              meshla_ffi_type, meshla_ffi_operator);
  meshla_status (*broadcast)(const meshla_ffi_call *, void *, size_t, int);
  meshla_status (*all_gather)(const meshla_ffi_call *, const void *, void *, size_t);
  meshla_status (*all_to_all)(const meshla_ffi_call *, const void *, void *, size_t);
  meshla_status (*send_receive)(const meshla_ffi_call *, const void *, int, void *, int, size_t);
  meshla_status (*nccl_comm)(const meshla_ffi_call *, void *);
  meshla_status (*mpi_comm)(const meshla_ffi_call *, void *);
};

typedef struct meshla_ffi_handler {
  char signature[8];
  int version;
  meshla_status (*function)(const meshla_ffi_call *call);
} meshla_ffi_handler;

/* Exports `function` as the `symbol` that meshla.ffi.register takes. */
#define MESHLA_FFI_HANDLER(symbol, function)                                                       \
  MESHLA_FFI_EXPORT const meshla_ffi_handler symbol = {"meshla", MESHLA_FFI_VERSION, function}

/* A keyword argument of the Python call, in host memory. A Python bool, int, float or complex is
 * one BOOL, INT64, FLOAT64 or COMPLEX128. A str is UINT8, with a zero after its end. One that was
 * not given has the type MESHLA_FFI_NONE. */
static inline meshla_ffi_buffer meshla_ffi_attribute(const meshla_ffi_call *call,
                                                     const char *name) {
  return call->api->attribute(call, name);
}

/* A call keeps its first failure, which JAX raises on this rank. Every function from here on
 * returns it, so a handler may check only the last. Collectives go on after a failure unless a
 * message was lost, so that no peer is left waiting. */
static inline meshla_status meshla_ffi_fail(const meshla_ffi_call *call, meshla_status status,
                                            const char *message) {
  return call->api->fail(call, status, message);
}

/* Collective, and waits for the stream. Fails on every rank if any has failed. */
static inline meshla_status meshla_ffi_agree(const meshla_ffi_call *call) {
  return call->api->agree(call);
}

/* The collectives take the device's memory, and on a GPU are ordered on the call's stream. `from`
 * and `to` must not overlap, except that all_reduce allows them to be equal. */

/* For INT32, INT64, FLOAT32 and FLOAT64, and sums of the complex types. */
static inline meshla_status meshla_ffi_all_reduce(const meshla_ffi_call *call, const void *from,
                                                  void *to, int64_t count, meshla_ffi_type type,
                                                  meshla_ffi_operator operation) {
  return call->api->all_reduce(call, from, to, count, type, operation);
}

static inline meshla_status meshla_ffi_broadcast(const meshla_ffi_call *call, void *data,
                                                 size_t bytes, int root) {
  return call->api->broadcast(call, data, bytes, root);
}

/* `to` gets `bytes` from each rank in turn. */
static inline meshla_status meshla_ffi_all_gather(const meshla_ffi_call *call, const void *from,
                                                  void *to, size_t bytes) {
  return call->api->all_gather(call, from, to, bytes);
}

/* Each buffer holds `bytes` for each rank. Part j of rank i's `from` becomes part i of j's `to`. */
static inline meshla_status meshla_ffi_all_to_all(const meshla_ffi_call *call, const void *from,
                                                  void *to, size_t bytes) {
  return call->api->all_to_all(call, from, to, bytes);
}

/* Involves only the ranks that it names. A rank of -1 leaves that half out. */
static inline meshla_status meshla_ffi_send_receive(const meshla_ffi_call *call, const void *from,
                                                    int destination, void *to, int source,
                                                    size_t bytes) {
  return call->api->send_receive(call, from, destination, to, source, bytes);
}

/* These two store the group's ncclComm_t or MPI_Comm at `comm`, if that is the call's transport.
 * Both are collective. The communicator is lent for this call alone: do not keep or free it. */
static inline meshla_status meshla_ffi_nccl_comm(const meshla_ffi_call *call, void *comm) {
  return call->api->nccl_comm(call, comm);
}

static inline meshla_status meshla_ffi_mpi_comm(const meshla_ffi_call *call, void *comm) {
  return call->api->mpi_comm(call, comm);
}

#ifdef __cplusplus
}
#endif

#endif
