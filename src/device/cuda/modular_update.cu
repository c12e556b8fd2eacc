// Cuts a staircase into waves of tiles, and launches the modular kernels that suit the GPU.
//
// A wave is one launch, with a thread block for each multiprocessor. Its blocks so stay in step,
// without which they would not share their loads in the L2 cache, and memory would bound them.
#include "device/cuda/modular_update.cuh"

using namespace mla;
using namespace mla::modular;

namespace {

// Stream priority does not pre-empt, so a few multiprocessors are left to the panel and to NCCL.
constexpr int spare_multiprocessors = 4;
// Each of the many kernels of LU's panel would wait for a wave to end. That matters once the update
// is too short to hide them anyway.
constexpr int most_yielding_cols = 20000;

// A share, since a small GPU must keep some for the update.
constexpr int spare_for_pivoting(int multiprocessors) {
  const int share = multiprocessors * 3 / 11;
  return share > spare_multiprocessors ? share : spare_multiprocessors;
}
static_assert(spare_for_pivoting(132) == 36 && spare_for_pivoting(10) == spare_multiprocessors);

struct Waves {
  cudaStream_t stream;
  mla_update_kernel kernel;
  const Update &u;
  int size;
  Wave wave;

  void add(Tile one) {
    wave.tiles[wave.count++] = one;
    if (wave.count == size)
      flush();
  }

  void flush() {
    if (wave.count == 0)
      return;
    (kernel == MLA_UPDATE_WGMMA ? launch_wgmma : launch_mma)(stream, u, wave);
    launch_reconstruct(stream, u, wave);
    wave.count = 0;
  }
};

} // namespace

mla_update_kernel mla_modular_update_load(const cudaDeviceProp *gpu, bool portable) {
  if (!load_mma(*gpu))
    return MLA_UPDATE_NONE;
  load_reconstruct();
  load_native();
  return !portable && load_wgmma() ? MLA_UPDATE_WGMMA : MLA_UPDATE_MMA;
}

void mla_launch_modular_update(const cudaStream_t streams[MLA_STREAM_COUNT], mla_stream_id which,
                               mla_updater updater, mla_view c, mla_product product,
                               const mla_strip *strips, int64_t count) {
  const Product p = describe(product);
  const Update u = {p,
                    product.alpha,
                    reinterpret_cast<double *>(c.data),
                    mla_row_step(c) << p.complex,
                    mla_col_step(c) << p.complex,
                    static_cast<int>(c.rows),
                    reinterpret_cast<uint32_t *>(p.sums + p.tile_bytes() * p.wave * which)};
  const bool yields =
      product.beside_pivoting && which == MLA_BACKGROUND && c.cols <= most_yielding_cols;
  const int spare = yields ? spare_for_pivoting(updater.multiprocessors) : spare_multiprocessors;
  const int64_t room = (updater.multiprocessors - spare) / blocks_in_a_tile;
  Waves waves = {streams[which], updater.kernel, u, static_cast<int>(mla_min(p.wave, room)), {}};
  // mla_product lets the caller overwrite the views of such a product in the foreground.
  cudaStream_t native = streams[product.accuracy == MLA_NORMWISE ? MLA_FOREGROUND : which];
  for (const mla_strip *s = strips; s < strips + count; s++) {
    if (s->cols == 0 || s->row >= c.rows)
      continue;
    const Strip strip = {static_cast<int>(s->row), static_cast<int>(s->col),
                         static_cast<int>(s->col + s->cols), s->triangular};
    launch_native(native, u, strip);
    for (int left = strip.col / tile; left * tile < strip.end_col; left += wave_side) {
      for (int row = strip.row / tile; row * tile < u.rows; row++) {
        const int to_diagonal = strip.col + (row + 1) * tile - strip.row;
        const int end =
            strip.triangular && to_diagonal < strip.end_col ? to_diagonal : strip.end_col;
        for (int col = left; col < left + wave_side && col * tile < end; col++)
          waves.add({row, col, strip});
      }
    }
  }
  waves.flush();
}
