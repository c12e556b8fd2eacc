/* The CUDA back end. The foreground stream has the higher priority. Streams and library handles
 * are costly to make, so closed devices wait in a pool for the next call. */
#include "device/cuda/cuda.h"

#include "device/cuda/arithmetics.h"
#include "device/cuda/eigen.h"
#include "device/cuda/state.h"
#include "host/deadline.h"

#include <pthread.h>
#include <stdlib.h>

static pthread_mutex_t pool_lock = PTHREAD_MUTEX_INITIALIZER;
static cuda_device *idle_devices;

static bool check(mla_error *error, cudaError_t result) {
  const bool memory = result == cudaErrorMemoryAllocation;
  return result == cudaSuccess ||
         mla_fail(error, memory ? MESHLA_ERROR_MEMORY : MESHLA_ERROR_DEVICE, "CUDA: %s",
                  cudaGetErrorString(result));
}

void mla_check_launch(const mla_device *device) {
  check(device->error, cudaGetLastError());
}

static void destroy(cuda_device *cuda) {
  for (int which = 0; which < MLA_STREAM_COUNT; which++) {
    mla_vendor_destroy(&cuda->vendors[which]);
    if (cuda->events[which])
      cudaEventDestroy(cuda->events[which]);
    if (cuda->streams[which])
      cudaStreamDestroy(cuda->streams[which]);
  }
  cudaFree(cuda->base.scratch);
  cudaFree(cuda->outcome);
  mla_panels_destroy(&cuda->panels);
  cudaGetLastError();
  free(cuda);
}

static bool create_stream(cuda_device *cuda, int which, int priority, mla_error *error) {
  cuda->vendors[which].error = error;
  return check(error, cudaStreamCreateWithPriority(&cuda->streams[which], cudaStreamNonBlocking,
                                                   priority)) &&
         check(error, cudaEventCreateWithFlags(&cuda->events[which], cudaEventDisableTiming)) &&
         mla_vendor_create(&cuda->vendors[which], cuda->streams[which], which == MLA_FOREGROUND);
}

static bool load_kernels(cuda_device *cuda, mla_error *error) {
  mla_entrywise_load();
  mla_leaf_load();
  mla_panels_create(&cuda->panels);
  mla_eigen_load();
  cuda->updaters = mla_arithmetics_load(cuda->ordinal, cuda->streams[MLA_FOREGROUND]);
  return check(error, cudaGetLastError());
}

static cuda_device *create(int ordinal, mla_error *error) {
  cuda_device *cuda = calloc(1, sizeof *cuda);
  if (!cuda) {
    mla_fail(error, MESHLA_ERROR_MEMORY, "out of host memory");
    return NULL;
  }
  cuda->ordinal = ordinal;
  int lowest = 0, highest = 0;
  if (check(error, cudaDeviceGetStreamPriorityRange(&lowest, &highest)) &&
      create_stream(cuda, MLA_FOREGROUND, highest, error) &&
      create_stream(cuda, MLA_BACKGROUND, lowest, error) &&
      check(error, cudaMalloc(&cuda->base.scratch, MLA_SCRATCH_BYTES)) &&
      check(error, cudaMalloc((void **)&cuda->outcome, sizeof(mla_outcome))) &&
      load_kernels(cuda, error))
    return cuda;
  destroy(cuda);
  return NULL;
}

static cuda_device *take_idle(int ordinal) {
  pthread_mutex_lock(&pool_lock);
  cuda_device **link = &idle_devices;
  while (*link && (*link)->ordinal != ordinal)
    link = &(*link)->next_idle;
  cuda_device *cuda = *link;
  if (cuda)
    *link = cuda->next_idle;
  pthread_mutex_unlock(&pool_lock);
  return cuda;
}

static void follow(cuda_device *cuda, cudaStream_t later, cudaStream_t earlier) {
  check(cuda->base.error, cudaEventRecord(cuda->events[0], earlier));
  check(cuda->base.error, cudaStreamWaitEvent(later, cuda->events[0], 0));
}

static int current_ordinal(mla_error *error) {
  int ordinal = -1;
  return check(error, cudaGetDevice(&ordinal)) ? ordinal : -1;
}

static mla_device *open_device(void *stream, mla_error *error) {
  const int ordinal = current_ordinal(error);
  if (ordinal < 0)
    return NULL;
  cuda_device *cuda = take_idle(ordinal);
  if (!cuda)
    cuda = create(ordinal, error);
  if (!cuda)
    return NULL;
  cuda->base = (mla_device){&mla_cuda_ops, error, ordinal, cuda->streams[MLA_FOREGROUND],
                            cuda->base.scratch};
  cuda->caller = stream;
  for (int which = 0; which < MLA_STREAM_COUNT; which++)
    cuda->vendors[which].error = error;
  follow(cuda, cuda->streams[MLA_FOREGROUND], cuda->caller);
  return &cuda->base;
}

static void close_device(mla_device *device) {
  cuda_device *cuda = (cuda_device *)device;
  follow(cuda, cuda->caller, cuda->streams[MLA_FOREGROUND]);
  /* Its stream may hold a collective that never ends, so it is not used again. */
  if (device->error->disconnected)
    return;
  pthread_mutex_lock(&pool_lock);
  cuda->next_idle = idle_devices;
  idle_devices = cuda;
  pthread_mutex_unlock(&pool_lock);
}

static void join_streams(mla_device *device) {
  cuda_device *cuda = (cuda_device *)device;
  for (int which = 0; which < MLA_STREAM_COUNT; which++)
    check(device->error, cudaEventRecord(cuda->events[which], cuda->streams[which]));
  for (int which = 0; which < MLA_STREAM_COUNT; which++)
    check(device->error, cudaStreamWaitEvent(cuda->streams[which], cuda->events[1 - which], 0));
}

static mla_vendor *solver(mla_device *device) {
  return &((cuda_device *)device)->vendors[MLA_FOREGROUND];
}

static void reserve_panels(mla_device *device, mla_panel_size panels) {
  mla_panels_reserve(&((cuda_device *)device)->panels, panels);
  mla_check_launch(device);
  mla_vendor_reserve(solver(device), panels);
}

static void *allocate(mla_device *device, size_t bytes) {
  void *memory = NULL;
  if (cudaMalloc(&memory, bytes) == cudaSuccess)
    return memory;
  mla_fail(device->error, MESHLA_ERROR_MEMORY, "could not allocate %zu bytes of GPU workspace: %s",
           bytes, cudaGetErrorString(cudaGetLastError()));
  return NULL;
}

static void release(mla_device *device, void *memory) {
  check(device->error, cudaFree(memory));
}

/* A copy to or from ordinary host memory would wait for the stream with no deadline. */
static bool drain(mla_device *device) {
  for (mla_poller poller = {0};;) {
    const cudaError_t result = cudaStreamQuery(device->stream);
    if (result != cudaErrorNotReady)
      return check(device->error, result);
    if (!mla_keep_waiting(&poller))
      return mla_deadline_missed(
          poller.deadline, "this GPU, which may be waiting for the other ranks", device->error);
  }
}

static bool transfer(mla_device *device, void *to, const void *from, size_t bytes) {
  return drain(device) &&
         check(device->error,
               cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, device->stream)) &&
         check(device->error, cudaStreamSynchronize(device->stream));
}

static mla_blas blas(mla_device *device, mla_stream_id which) {
  return (mla_blas){&mla_cublas, &((cuda_device *)device)->vendors[which], device->error};
}

static void gemm(mla_device *device, double alpha, mla_view a, mla_view b, double beta,
                 mla_view c) {
  mla_blas_gemm(blas(device, MLA_FOREGROUND), alpha, a, b, beta, c);
}

static bool suits_leaf_kernel(mla_triangle triangle) {
  return triangle.lower && triangle.diagonal != MLA_ANY_DIAGONAL;
}

static int64_t leaf_width(meshla_type type, mla_triangle triangle) {
  return suits_leaf_kernel(triangle) ? mla_leaf_width(type) : 256;
}

static void trsm(mla_device *device, mla_triangle triangle, mla_view t, mla_view b) {
  if (!suits_leaf_kernel(triangle) || t.cols > mla_leaf_width(t.type)) {
    mla_blas_trsm(blas(device, MLA_FOREGROUND), triangle, t, b);
    return;
  }
  mla_launch_leaf(device->stream, mla_transpose(t), triangle.diagonal == MLA_UNIT_DIAGONAL,
                  mla_transpose(b));
  mla_check_launch(device);
}

static void update(mla_device *device, mla_stream_id which, mla_view c, mla_product product,
                   const mla_strip *strips, int64_t count) {
  mla_blas_update(blas(device, which), c, product, strips, count);
}

static size_t cholesky_bytes(meshla_type type, int64_t size) {
  return (size_t)(size * size * mla_type_bytes(type));
}

/* cuSOLVER is several times as fast on a column-major lower triangle as on a row-major one. */
static void cholesky(mla_device *device, mla_view a, void *scratch, mla_pivot_place place,
                     mla_factor_info *factor_info) {
  cuda_device *cuda = (cuda_device *)device;
  const mla_view l = mla_dense(scratch, a.type, a.rows, a.cols, false);
  mla_launch_combine(device, 1, a, 0, l, MLA_LOWER);
  mla_vendor_factor(solver(device), MLA_CHOLESKY, l, NULL, &cuda->outcome->info);
  mla_launch_combine(device, 1, l, 0, a, MLA_LOWER);
  mla_launch_check_pivots(device->stream, l, &cuda->outcome->info, place, factor_info);
  mla_check_launch(device);
}

/* cuSOLVER can turn a panel that holds NaN into finite numbers, so such a panel is made all NaN. */
static void factor_panel(mla_device *device, mla_factorization kind, mla_view a, void *vector) {
  mla_outcome *outcome = ((cuda_device *)device)->outcome;
  mla_reset_factor_info(device, &outcome->factor_info);
  mla_launch_check_finite(device, a, 0, 0, &outcome->factor_info);
  mla_vendor_factor(solver(device), kind, a, vector, &outcome->info);
  mla_launch_conclude(device, &outcome->factor_info, a, &outcome->info, &outcome->log_determinant);
}

static void lu(mla_device *device, mla_view a, int64_t *pivots) {
  if (!mla_panels_lu(&((cuda_device *)device)->panels, device, a, pivots))
    factor_panel(device, MLA_LU, a, pivots);
}

static void qr(mla_device *device, mla_view a, void *tau) {
  if (!mla_panels_qr(&((cuda_device *)device)->panels, device, a, tau))
    factor_panel(device, MLA_QR, a, tau);
}

const mla_device_ops mla_cuda_ops = {
    .tuning = {.update = {2048, 256},
               .qr = {1024, 256},
               .back_transform = {1024, 64},
               /* In a small matrix each step's latency costs more than the fast update gains. */
               .alone = {6144, 2048},
               .cholesky_alone[MESHLA_FLOAT64] = {12288, 4096},
               /* A panel's own products are slow beside the update's. */
               .halved_lu_below = 40960,
               /* Cholesky holds 2.25 copies of them: 5.6 GB in float32. */
               .most_panel_entries = 620000000,
               .most_collected_entries = 1 << 28,
               .tall_qr = {MLA_MOST_SLABS * MLA_SLAB_ROWS + 1, 16},
               .flops_between_checks = 2e13,
               .choices = {.vendor_eigh_below = {4096, 5120},
                           .vendor_svd_below = 129,
                           .gram_svd_from = 33,
                           .gram_svd_below = 2049,
                           .vendor_factors_below = 4097,
                           .vendor_qr_below = {[MESHLA_COMPLEX64] = 769,
                                               [MESHLA_COMPLEX128] = 1793},
                           .vendor_qr_from = 129,
                           .vendor_polar_below = {1025, 257},
                           .vendor_batches = {{2048, 2048}, 128}}},
    .arithmetics = {[MESHLA_FLOAT32][MESHLA_PRECISION_DEFAULT] = &mla_float16_pairs,
                    [MESHLA_COMPLEX64][MESHLA_PRECISION_DEFAULT] = &mla_float16_pairs,
                    [MESHLA_FLOAT64][MESHLA_PRECISION_DEFAULT] = &mla_int8_residues,
                    [MESHLA_COMPLEX128][MESHLA_PRECISION_DEFAULT] = &mla_int8_residues},
    .leaf_width = leaf_width,
    .cholesky_bytes = cholesky_bytes,
    .open = open_device,
    .close = close_device,
    .reserve_panels = reserve_panels,
    .allocate = allocate,
    .release = release,
    .transfer = transfer,
    .join_streams = join_streams,
    .combine = mla_launch_combine,
    .fill = mla_launch_fill,
    .add_noise = mla_launch_add_noise,
    .column_norms = mla_launch_column_norms,
    .scale_columns = mla_launch_scale_columns,
    .pick_rows = mla_launch_pick_rows,
    .gemm = gemm,
    .trsm = trsm,
    .update = update,
    .cholesky = cholesky,
    .lu = lu,
    .qr = qr,
    .check_finite = mla_launch_check_finite,
    .conclude = mla_launch_conclude,
    .eigen = &mla_cuda_eigen_ops,
};
