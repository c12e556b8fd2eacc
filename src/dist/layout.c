#include "dist/layout.h"

#include <stdlib.h>

static bool begin(mla_layout *layout, const mla_comm *comm, int64_t most_tiles, mla_error *error) {
  *layout = (mla_layout){comm, calloc((size_t)most_tiles + 1, sizeof(mla_tile)), 0, 0};
  return layout->tiles || mla_fail(error, MESHLA_ERROR_MEMORY, "out of host memory");
}

static void append(mla_layout *layout, int64_t origin, int64_t size, int64_t owner) {
  mla_tile *tile = &layout->tiles[layout->count++];
  *tile = (mla_tile){origin, size, tile->before, (int)owner};
  tile[1].before = tile->before + (owner == layout->comm->rank ? size : 0);
  layout->widest = mla_max(layout->widest, size);
}

bool mla_layout_sharded(mla_layout *layout, const mla_comm *comm, mla_blocking blocking,
                        mla_arrangement arrangement, mla_error *error) {
  const int64_t segments = blocking.segments, length = blocking.padded / segments;
  const int64_t rounds = mla_ceil_div(length, blocking.tile);
  if (!begin(layout, comm, segments * rounds, error))
    return false;
  int64_t dealt = 0;
  for (int64_t k = 0; k < segments * rounds; k++) {
    const int64_t segment = arrangement == MLA_BLOCKED ? k / rounds : k % segments;
    const int64_t round = arrangement == MLA_BLOCKED ? k % rounds : k / segments;
    const int64_t origin = segment * length + round * blocking.tile;
    const int64_t end = mla_min((segment + 1) * length, blocking.size);
    const int64_t size = mla_min(blocking.tile, end - origin);
    if (size <= 0)
      continue;
    append(layout, arrangement == MLA_DEALT ? dealt : origin, size,
           segment / (segments / comm->size));
    dealt += size;
  }
  return true;
}

bool mla_layout_block_cyclic(mla_layout *layout, const mla_comm *comm, int64_t size, int64_t tile,
                             int first_owner, mla_error *error) {
  const int64_t count = mla_ceil_div(size, tile);
  if (!begin(layout, comm, count, error))
    return false;
  for (int64_t k = 0; k < count; k++)
    append(layout, k * tile, mla_min(tile, size - k * tile), (first_owner + k) % comm->size);
  return true;
}

void mla_layout_destroy(mla_layout *layout) {
  free(layout->tiles);
  layout->tiles = NULL;
}
