#include "device/cuda/vendor.h"

#include "base/library.h"

#include <library_types.h>
#include <stdio.h>
#include <stdlib.h>

/* These few signatures are the same in CUDA 12 and 13, and for all four types once scalars are
 * untyped pointers. Declaring them here lets a build with one toolkit use the other's libraries. */
typedef int gemm_function(void *, int, int, int, int, int, const void *, void *, int, void *, int,
                          const void *, void *, int);
typedef int gemv_function(void *, int, int, int, const void *, void *, int, void *, int,
                          const void *, void *, int);
typedef int herk_function(void *, int, int, int, int, const void *, void *, int, const void *,
                          void *, int);
typedef int trsm_function(void *, int, int, int, int, int, int, const void *, void *, int, void *,
                          int);
typedef int trsv_function(void *, int, int, int, int, void *, int, void *, int);

typedef struct handle_functions {
  int (*create)(void **);
  int (*set_stream)(void *, cudaStream_t);
  int (*destroy)(void *);
} handle_functions;

enum { FILL_LOWER = 0, FILL_UPPER = 1, SIDE_LEFT = 0, SIDE_RIGHT = 1, NON_UNIT = 0 };

static struct {
  handle_functions blas, solver;
  gemm_function *gemm[MLA_TYPE_COUNT];
  gemv_function *gemv[MLA_TYPE_COUNT];
  herk_function *herk[MLA_TYPE_COUNT];
  trsm_function *trsm[MLA_TYPE_COUNT];
  trsv_function *trsv[MLA_TYPE_COUNT];
  int (*potrf_bytes)(void *, void *, int, int64_t, cudaDataType, const void *, int64_t,
                     cudaDataType, size_t *, size_t *);
  int (*potrf)(void *, void *, int, int64_t, cudaDataType, void *, int64_t, cudaDataType, void *,
               size_t, void *, size_t, int *);
} api;

static const cudaDataType data_types[MLA_TYPE_COUNT] = {CUDA_R_32F, CUDA_R_64F, CUDA_C_32F,
                                                        CUDA_C_64F};

static bool bind_typed(void *cublas, int type, const char *routine, void *slot, mla_error *error) {
  char name[32];
  (void)snprintf(name, sizeof name, "cublas%c%s_v2", "SDCZ"[type], routine);
  return mla_library_bind(cublas, name, slot, error);
}

static bool bind_all(mla_error *error) {
  void *cublas = mla_library_open((const char *[]){"libcublas.so.13", "libcublas.so.12", NULL});
  void *cusolver =
      mla_library_open((const char *[]){"libcusolver.so.12", "libcusolver.so.11", NULL});
  if (!cublas || !cusolver)
    return mla_fail(error, MESHLA_ERROR_UNAVAILABLE,
                    "%s is not loaded and was not found. Install JAX with its CUDA libraries (pip "
                    "install 'jax[cuda13]'), or put the CUDA 12 or 13 ones on LD_LIBRARY_PATH",
                    cublas ? "cuSOLVER" : "cuBLAS");
  for (int t = 0; t < MLA_TYPE_COUNT; t++) {
    const char *herk = mla_is_complex((meshla_type)t) ? "herk" : "syrk";
    if (!bind_typed(cublas, t, "gemm", (void *)&api.gemm[t], error) ||
        !bind_typed(cublas, t, "gemv", (void *)&api.gemv[t], error) ||
        !bind_typed(cublas, t, herk, (void *)&api.herk[t], error) ||
        !bind_typed(cublas, t, "trsm", (void *)&api.trsm[t], error) ||
        !bind_typed(cublas, t, "trsv", (void *)&api.trsv[t], error))
      return false;
  }
  const mla_symbol blas[] = {{"cublasCreate_v2", (void *)&api.blas.create},
                             {"cublasSetStream_v2", (void *)&api.blas.set_stream},
                             {"cublasDestroy_v2", (void *)&api.blas.destroy},
                             {NULL, NULL}};
  const mla_symbol solver[] = {{"cusolverDnCreate", (void *)&api.solver.create},
                               {"cusolverDnSetStream", (void *)&api.solver.set_stream},
                               {"cusolverDnDestroy", (void *)&api.solver.destroy},
                               {"cusolverDnXpotrf_bufferSize", (void *)&api.potrf_bytes},
                               {"cusolverDnXpotrf", (void *)&api.potrf},
                               {NULL, NULL}};
  return mla_library_bind_all(cublas, blas, error) && mla_library_bind_all(cusolver, solver, error);
}

static bool load(mla_error *error) {
  static bool loaded;
  return mla_load_once(&loaded, bind_all, error);
}

static bool check(const mla_vendor *vendor, int status, const char *what) {
  return status == 0 ||
         mla_fail(vendor->error, MESHLA_ERROR_DEVICE, "%s failed with status %d", what, status);
}

static bool create_handle(mla_vendor *vendor, handle_functions functions, void **handle,
                          cudaStream_t stream) {
  return (functions.create(handle) == 0 && functions.set_stream(*handle, stream) == 0) ||
         mla_fail(vendor->error, MESHLA_ERROR_DEVICE,
                  "could not start cuBLAS or cuSOLVER, which usually means that the GPU's memory "
                  "is full. In JAX, lower XLA_PYTHON_CLIENT_MEM_FRACTION");
}

bool mla_vendor_create(mla_vendor *vendor, cudaStream_t stream, bool with_solver) {
  return load(vendor->error) && create_handle(vendor, api.blas, &vendor->cublas, stream) &&
         (!with_solver || create_handle(vendor, api.solver, &vendor->cusolver, stream));
}

void mla_vendor_destroy(mla_vendor *vendor) {
  if (vendor->cublas)
    api.blas.destroy(vendor->cublas);
  if (vendor->cusolver)
    api.solver.destroy(vendor->cusolver);
  cudaFree(vendor->device_scratch);
  free(vendor->host_scratch);
}

bool mla_vendor_reserve(mla_vendor *vendor, meshla_type type, int64_t size) {
  size_t on_device = 0, on_host = 0;
  if (!check(vendor,
             api.potrf_bytes(vendor->cusolver, NULL, FILL_LOWER, size, data_types[type], NULL, size,
                             data_types[type], &on_device, &on_host),
             "cusolverDnXpotrf_bufferSize"))
    return false;
  if (on_device > vendor->device_bytes) {
    cudaFree(vendor->device_scratch);
    vendor->device_scratch = NULL;
    const bool allocated = cudaMalloc(&vendor->device_scratch, on_device) == cudaSuccess;
    vendor->device_bytes = allocated ? on_device : 0;
  }
  if (on_host > vendor->host_bytes) {
    free(vendor->host_scratch);
    vendor->host_scratch = malloc(on_host);
    vendor->host_bytes = vendor->host_scratch ? on_host : 0;
  }
  return (on_device <= vendor->device_bytes && on_host <= vendor->host_bytes) ||
         mla_fail(vendor->error, MESHLA_ERROR_MEMORY,
                  "could not allocate %zu bytes for cuSOLVER. In JAX, lower "
                  "XLA_PYTHON_CLIENT_MEM_FRACTION",
                  on_device + on_host);
}

void mla_vendor_potrf(mla_vendor *vendor, mla_view a, int *info) {
  if (mla_vendor_reserve(vendor, a.type, a.rows))
    check(vendor,
          api.potrf(vendor->cusolver, NULL, FILL_LOWER, a.rows, data_types[a.type], a.data,
                    a.stride, data_types[a.type], vendor->device_scratch, vendor->device_bytes,
                    vendor->host_scratch, vendor->host_bytes, info),
          "cusolverDnXpotrf");
}

static int fill(const mla_blas_call *call) {
  return call->lower ? FILL_LOWER : FILL_UPPER;
}

static void gemm(void *context, const mla_blas_call *call) {
  const mla_vendor *vendor = context;
  check(vendor,
        api.gemm[call->type](vendor->cublas, call->a.op, call->b.op, call->m, call->n, call->k,
                             &call->alpha, call->a.data, call->a.ld, call->b.data, call->b.ld,
                             &call->beta, call->c.data, call->c.ld),
        "cuBLAS gemm");
}

static void gemv(void *context, const mla_blas_call *call) {
  const mla_vendor *vendor = context;
  check(vendor,
        api.gemv[call->type](vendor->cublas, call->a.op, call->m, call->n, &call->alpha,
                             call->a.data, call->a.ld, call->b.data, call->b.ld, &call->beta,
                             call->c.data, call->c.ld),
        "cuBLAS gemv");
}

static void herk(void *context, const mla_blas_call *call) {
  const mla_vendor *vendor = context;
  check(vendor,
        api.herk[call->type](vendor->cublas, fill(call), call->a.op, call->n, call->k, &call->alpha,
                             call->a.data, call->a.ld, &call->beta, call->c.data, call->c.ld),
        "cuBLAS herk");
}

static void trsm(void *context, const mla_blas_call *call) {
  const mla_vendor *vendor = context;
  check(vendor,
        api.trsm[call->type](vendor->cublas, call->left ? SIDE_LEFT : SIDE_RIGHT, fill(call),
                             call->a.op, NON_UNIT, call->m, call->n, &call->alpha, call->a.data,
                             call->a.ld, call->c.data, call->c.ld),
        "cuBLAS trsm");
}

static void trsv(void *context, const mla_blas_call *call) {
  const mla_vendor *vendor = context;
  check(vendor,
        api.trsv[call->type](vendor->cublas, fill(call), call->a.op, NON_UNIT, call->m,
                             call->a.data, call->a.ld, call->c.data, call->c.ld),
        "cuBLAS trsv");
}

const mla_blas_routines mla_cublas = {gemm, gemv, herk, trsm, trsv};
