#include "device/cuda/panels.h"

enum { MOST_QR_COLS = 8192, VECTOR_BYTES = MLA_MOST_SLABS * MLA_SLAB_ROWS * MLA_SLAB_BYTES };

void mla_panels_create(mla_panels *panels) {
  *panels = (mla_panels){.most_slabs = mla_slabs_load()};
  if (cudaMalloc(&panels->mailbox, MLA_MAILBOX_BYTES) == cudaSuccess) {
    cudaMemsetAsync(panels->mailbox, 0, MLA_MAILBOX_BYTES, cudaStreamPerThread);
    cudaStreamSynchronize(cudaStreamPerThread);
  }
}

void mla_panels_reserve(mla_panels *panels, mla_panel_size size) {
  if (size.kind == MLA_QR && !panels->scratch)
    cudaMalloc((void **)&panels->scratch, 2 * VECTOR_BYTES + MOST_QR_COLS * MLA_SLAB_BYTES);
}

void mla_panels_destroy(mla_panels *panels) {
  cudaFree(panels->mailbox);
  cudaFree(panels->scratch);
}

static int64_t slab_width(meshla_type type) {
  return MLA_SLAB_BYTES / mla_type_bytes(type);
}

static bool fits(const mla_panels *panels, mla_view a) {
  return a.cols <= a.rows && a.rows <= (int64_t)panels->most_slabs * MLA_SLAB_ROWS;
}

/* B = L^-1 B */
static void solve(mla_device *device, mla_view l, mla_view b) {
  if (b.rows <= MLA_SLAB_SOLVE_ROWS) {
    mla_launch_solve_slabs(device, l, b);
    return;
  }
  const int64_t n1 = b.rows / 2, n2 = b.rows - n1;
  solve(device, mla_block(l, 0, 0, n1, n1), mla_rows(b, 0, n1));
  mla_gemm(device, -1, mla_block(l, n1, 0, n2, n1), mla_rows(b, 0, n1), 1, mla_rows(b, n1, n2));
  solve(device, mla_block(l, n1, n1, n2, n2), mla_rows(b, n1, n2));
}

/* Halving the columns puts most of the work into large products. */
static void eliminate(mla_panels *panels, mla_device *device, mla_view a, int64_t first,
                      int64_t count, int64_t *pivots) {
  const int64_t width = slab_width(a.type);
  if (count <= width) {
    mla_launch_lu_slabs(panels, device, a, first, count, pivots);
    return;
  }
  const int64_t n1 = mla_ceil_div(count, width) / 2 * width, n2 = count - n1, second = first + n1;
  const mla_view a12 = mla_block(a, first, second, n1, n2);
  eliminate(panels, device, a, first, n1, pivots);
  solve(device, mla_block(a, first, first, n1, n1), a12);
  mla_gemm(device, -1, mla_block(a, second, first, a.rows - second, n1), a12, 1,
           mla_block(a, second, second, a.rows - second, n2));
  eliminate(panels, device, a, second, n2, pivots);
}

bool mla_panels_lu(mla_panels *panels, mla_device *device, mla_view a, int64_t *pivots) {
  if (!fits(panels, a))
    return false;
  eliminate(panels, device, a, 0, a.cols, pivots);
  return true;
}

/* H^H C = C - V (Y^H C). With Y on the left instead, its rounding would reach small rows of C. */
bool mla_panels_qr(mla_panels *panels, mla_device *device, mla_view a, void *tau) {
  if (!fits(panels, a) || a.cols > MOST_QR_COLS || !panels->scratch)
    return false;
  for (int64_t first = 0, count = 0; first < a.cols; first += count) {
    const mla_view rest = mla_block(a, first, first, a.rows - first, a.cols - first);
    count = mla_min(slab_width(a.type), rest.cols);
    const mla_view left = mla_cols(rest, 0, count), c = mla_cols(rest, count, rest.cols - count);
    const mla_view v = mla_dense_like(panels->scratch, left);
    const mla_view y = mla_dense_like(v.data + VECTOR_BYTES, left);
    const mla_view sums = mla_dense(y.data + VECTOR_BYTES, a.type, count, c.cols, false);
    mla_launch_qr_slabs(panels, device, left, (char *)tau + first * mla_type_bytes(a.type), v, y);
    mla_gemm(device, 1, mla_adjoint(y), c, 0, sums);
    mla_gemm(device, -1, v, sums, 1, c);
  }
  return true;
}
