#include "linalg/tiles.h"

#include "device/eigen.h"

static int64_t ranks(mla_tiling t) {
  return t.grid_rows * t.grid_cols;
}

/* Halves the tile until `count` of them fit. */
static int64_t fitted(mla_tile_range range, int64_t count, int64_t size) {
  int64_t tile = range.largest;
  while (tile > range.smallest && count * tile > size)
    tile /= 2;
  return tile;
}

static bool is_alone(mla_tiling t, mla_lone_tile rule) {
  return ranks(t) == 1 && rule.tile > 0 && !t.forced;
}

/* Ranks are evenly loaded, and panels are small, once each segment has eight tiles. */
int64_t mla_update_tile(mla_tiling t, int64_t size) {
  const mla_tuning *tuning = &t.device->tuning;
  if (is_alone(t, tuning->alone))
    return tuning->alone.tile;
  return t.forced ? t.forced : fitted(tuning->update, 8 * mla_lcm(t.grid_rows, t.grid_cols), size);
}

/* The arithmetic's best depth, less what keeps a packed product of n x n within `bytes`. */
static int64_t affordable_depth(mla_tiling t, int64_t n, bool same, int64_t bytes) {
  const mla_arithmetic *fast = t.device->arithmetics[t.type][t.precision];
  mla_product_size s = {t.type, same ? MLA_NORMWISE : MLA_ENTRYWISE, n, n, fast->best_depth, same};
  while (s.depth > 2 * fast->least_size && (int64_t)fast->packed_bytes(s) > bytes)
    s.depth -= fast->least_size;
  return s.depth;
}

/* Panels that are neither sent nor packed may as well take the whole sum. */
int64_t mla_product_depth(mla_tiling t, int64_t length) {
  const mla_arithmetic *fast = t.device->arithmetics[t.type][t.precision];
  if (!is_alone(t, t.device->tuning.alone) || (fast && !fast->best_depth))
    return mla_update_tile(t, length);
  if (!fast || length == 0)
    return mla_max(length, 1);
  /* Two products are packed at a time. A short last panel would be slow, so all are alike. */
  enum { MULTIPLE = 128 };
  const int64_t steps =
      mla_ceil_div(length, affordable_depth(t, length, false, fast->most_bytes / 2));
  return mla_ceil_div(length, steps * MULTIPLE) * MULTIPLE;
}

static int64_t square_tile(mla_tiling t, mla_lone_tile rule, int64_t n) {
  if (!is_alone(t, rule))
    return mla_update_tile(t, n);
  return n <= rule.whole ? mla_max(n, 1) : rule.tile;
}

/* The type may matter only on one rank, whose factor is the same for every tile size. */
int64_t mla_cholesky_tile(mla_tiling t, int64_t n) {
  const mla_tuning *tuning = &t.device->tuning;
  const mla_lone_tile own = tuning->cholesky_alone[t.type];
  const int64_t panel_rows = n / t.grid_rows + n / t.grid_cols, largest = tuning->update.largest;
  int64_t tile = square_tile(t, own.tile ? own : tuning->alone, n);
  const mla_arithmetic *fast = t.device->arithmetics[t.type][t.precision];
  /* The panel's solve is packed too, at half the depth. */
  if (is_alone(t, tuning->alone) && fast && fast->best_depth && n >= 6 * fast->best_depth)
    tile = affordable_depth(t, n, true, fast->most_bytes / 5 * 3);
  while (ranks(t) > 1 && !t.forced && 2 * tile > largest &&
         panel_rows * tile > tuning->most_panel_entries)
    tile -= largest / 8;
  return tile;
}

/* One rank holds a whole panel, which must stay well below a tall matrix's shard. */
int64_t mla_lu_tile(mla_tiling t, int64_t rows, int64_t cols) {
  const int64_t n = mla_min(rows, cols);
  mla_lone_tile rule = t.device->tuning.alone;
  if (mla_is_single(t.type) && n < t.device->tuning.halved_lu_below)
    rule.tile /= 2;
  const int64_t tile = square_tile(t, rule, n);
  return ranks(t) == 1 || rows < 2 * cols ? tile : mla_max(mla_min(tile, cols / (2 * ranks(t))), 1);
}

/* Narrower, since a panel's extra work grows with the square of its width. */
int64_t mla_qr_tile(mla_tiling t, int64_t rows, int64_t cols) {
  return t.forced ? t.forced : fitted(t.device->tuning.qr, 8 * t.grid_cols, mla_min(rows, cols));
}

int64_t mla_band_width(mla_tiling t) {
  return t.forced ? mla_min(t.forced, MLA_WIDEST_BAND) : MLA_WIDEST_BAND;
}

/* Every rank holds the whole height of such a panel, which must stay well below a shard. */
int64_t mla_back_transform_depth(mla_tiling t, int64_t n) {
  const int64_t count = is_alone(t, t.device->tuning.alone) ? 12 : 16 * ranks(t);
  return t.forced ? 2 * t.forced : fitted(t.device->tuning.back_transform, count, n);
}
