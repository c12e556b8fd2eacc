/* The CPU back end. The foreground stream is the calling thread. */
#include "device/cpu/cpu.h"

#include "device/cpu/background.h"
#include "device/cpu/eigen.h"
#include "device/cpu/entrywise.h"
#include "device/cpu/lapack.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

typedef struct cpu_device {
  mla_device base;
  mla_background background;
  int64_t scratch[MLA_SCRATCH_BYTES / sizeof(int64_t)];
} cpu_device;

static mla_blas blas(mla_error *error) {
  return (mla_blas){&mla_lapack_blas, NULL, error};
}

static int64_t leaf_width(meshla_type type, mla_triangle triangle) {
  (void)type, (void)triangle;
  return 64;
}

static void *allocate(mla_device *device, size_t bytes) {
  void *memory = malloc(bytes);
  if (!memory)
    mla_fail(device->error, MESHLA_ERROR_MEMORY, "could not allocate %zu bytes of workspace",
             bytes);
  return memory;
}

static void release(mla_device *device, void *memory) {
  (void)device;
  free(memory);
}

/* Each call's workspace is fresh memory, which costs far less to fault in as huge pages. */
static void reserve_workspace(void *workspace, size_t bytes) {
  const size_t huge_page = (size_t)1 << 21, skip = -(uintptr_t)workspace % huge_page;
  if (bytes >= skip + huge_page)
    madvise((char *)workspace + skip, (bytes - skip) / huge_page * huge_page, MADV_HUGEPAGE);
}

static mla_device *open_device(void *stream, mla_error *error) {
  (void)stream;
  cpu_device *cpu = calloc(1, sizeof *cpu);
  if (!cpu) {
    mla_fail(error, MESHLA_ERROR_MEMORY, "out of host memory");
    return NULL;
  }
  cpu->base = (mla_device){&mla_cpu_ops, error, 0, NULL, cpu->scratch};
  /* A rank without LAPACK still opens, so that it can tell the others. */
  mla_lapack_load(error);
  mla_lapack_enter();
  return &cpu->base;
}

static mla_background *background(mla_device *device) {
  return &((cpu_device *)device)->background;
}

static void join_streams(mla_device *device) {
  mla_background_finish(background(device), device->error);
}

static bool advance(mla_device *device) {
  return mla_background_advance(background(device));
}

static void close_device(mla_device *device) {
  join_streams(device);
  mla_lapack_leave();
  free(device);
}

static bool transfer(mla_device *device, void *to, const void *from, size_t bytes) {
  (void)device;
  memcpy(to, from, bytes);
  return true;
}

static void gemm(mla_device *device, double alpha, mla_view a, mla_view b, double beta,
                 mla_view c) {
  mla_blas_gemm(blas(device->error), alpha, a, b, beta, c);
}

static void trsm(mla_device *device, mla_triangle triangle, mla_view t, mla_view b) {
  mla_blas_trsm(blas(device->error), triangle, t, b);
}

static void update(mla_device *device, mla_stream_id which, mla_view c, mla_product product,
                   const mla_strip *strips, int64_t count) {
  if (which == MLA_FOREGROUND) {
    mla_blas_update(blas(device->error), c, product, strips, count);
    return;
  }
  join_streams(device);
  mla_background_start(background(device), c, product, strips, count);
}

static void cholesky(mla_device *device, mla_view a, void *scratch, mla_pivot_place place,
                     mla_factor_info *factor_info) {
  (void)device, (void)scratch;
  mla_cpu_check_pivots(a, mla_lapack_potrf(a), place, factor_info);
}

const mla_device_ops mla_cpu_ops = {
    .host_memory = true,
    .tuning = {.update = {384, 48},
               .qr = {192, 48},
               .back_transform = {128, 64},
               .most_panel_entries = INT64_MAX,
               .most_collected_entries = 1 << 24,
               .tall_qr = {4096, 16},
               .flops_between_checks = 1e10,
               .choices = {.vendor_eigh_below = {192, 1792},
                           .vendor_svd_below = 16384,
                           .vendor_polar_below = {0, 129},
                           .factors_upper = true,
                           .vendor_real_gemm_below = 4097,
                           .vendor_batches = {{15, 128}, 128}}},
    .leaf_width = leaf_width,
    .open = open_device,
    .close = close_device,
    .reserve_workspace = reserve_workspace,
    .allocate = allocate,
    .release = release,
    .transfer = transfer,
    .join_streams = join_streams,
    .advance = advance,
    .combine = mla_cpu_combine,
    .fill = mla_cpu_fill,
    .add_noise = mla_cpu_add_noise,
    .column_norms = mla_cpu_column_norms,
    .scale_columns = mla_cpu_scale_columns,
    .pick_rows = mla_cpu_pick_rows,
    .gemm = gemm,
    .trsm = trsm,
    .update = update,
    .cholesky = cholesky,
    .lu = mla_lapack_getrf,
    .qr = mla_lapack_geqrf,
    .check_finite = mla_cpu_check_finite,
    .conclude = mla_cpu_conclude,
    .eigen = &mla_cpu_eigen_ops,
};
