#include "device/cuda/slab_lu.cuh"
#include "device/cuda/slab_qr.cuh"
#include "device/cuda/slab_solve.cuh"

using namespace mla;
using namespace mla::slabs;

namespace {

template <class T>
__global__ void __launch_bounds__(threads, 1)
    lu_slabs(Matrix<T> a, int first, int count, int64_t *pivots, Mailbox mail) {
  __shared__ LuMemory<T> memory;
  lu(memory, a, first, count, pivots, mail);
}

template <class T>
__global__ void __launch_bounds__(threads, 1)
    qr_slabs(Matrix<T> a, T *tau, Matrix<T> v, Matrix<T> y, Mailbox mail) {
  __shared__ QrMemory<T> memory;
  qr(memory, a, tau, v, y, mail);
}

template <class T>
__global__ void __launch_bounds__(MLA_SLAB_SOLVE_ROWS) solve_slabs(Matrix<T> l, Matrix<T> b) {
  __shared__ Unknowns<T> solved[MLA_SLAB_SOLVE_ROWS];
  solve(solved, l, b);
}

// Blocks wait for each other, which only a cooperative launch makes safe.
template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), mla_panels *panels, const mla_device *device,
            unsigned blocks, int messages, Arguments... arguments) {
  Mailbox mail = {static_cast<Mailbox::Word *>(panels->mailbox), panels->columns_done + 1};
  panels->columns_done += messages;
  void *addresses[] = {&arguments..., &mail};
  cudaLaunchCooperativeKernel(kernel, blocks, threads, addresses, 0, Stream(device));
}

int attribute(cudaDeviceAttr which) {
  int ordinal = 0, value = 0;
  cudaGetDevice(&ordinal);
  cudaDeviceGetAttribute(&value, which, ordinal);
  return value;
}

} // namespace

int mla_slabs_load() {
  if (!attribute(cudaDevAttrCooperativeLaunch))
    return 0;
  for_each_type([](auto zero) {
    using T = decltype(zero);
    load_kernel(lu_slabs<T>);
    load_kernel(qr_slabs<T>);
    load_kernel(solve_slabs<T>);
  });
  return static_cast<int>(mla_min(attribute(cudaDevAttrMultiProcessorCount), MLA_MOST_SLABS));
}

void mla_launch_lu_slabs(mla_panels *panels, mla_device *device, mla_view a, int64_t first,
                         int64_t count, int64_t *pivots) {
  a = mla_rows(a, first, a.rows - first);
  const int64_t swapping = mla_min(mla_ceil_div(a.cols, moved_by_a_block), panels->most_slabs / 2);
  const auto blocks = static_cast<unsigned>(mla_max(blocks_for(a.rows, MLA_SLAB_ROWS), swapping));
  with_type(a.type, [&](auto zero) {
    using T = decltype(zero);
    launch(lu_slabs<T>, panels, device, blocks, static_cast<int>(count) + 1, Matrix<T>(a),
           static_cast<int>(first), static_cast<int>(count), pivots);
  });
}

void mla_launch_solve_slabs(mla_device *device, mla_view l, mla_view b) {
  with_type(b.type, [&](auto zero) {
    using T = decltype(zero);
    solve_slabs<<<blocks_for(b.cols, solved_by_a_block<T>),
                  blocks_for(b.rows, warp_size) * warp_size, 0, Stream(device)>>>(Matrix<T>(l),
                                                                                  Matrix<T>(b));
  });
}

void mla_launch_qr_slabs(mla_panels *panels, mla_device *device, mla_view a, void *tau, mla_view v,
                         mla_view y) {
  with_type(a.type, [&](auto zero) {
    using T = decltype(zero);
    launch(qr_slabs<T>, panels, device, blocks_for(a.rows, MLA_SLAB_ROWS),
           static_cast<int>(a.cols) + 1, Matrix<T>(a), static_cast<T *>(tau), Matrix<T>(v),
           Matrix<T>(y));
  });
}
