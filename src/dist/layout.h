/* How one dimension of a matrix is cut into tiles and dealt to the ranks of a communicator.
 *
 * Tiles stand in the order in which algorithms visit them, and each rank stores its own in that
 * order. So what is left of a matrix after any step is one block of local memory. */
#ifndef MLA_DIST_LAYOUT_H
#define MLA_DIST_LAYOUT_H

#include "comm/comm.h"

typedef struct mla_tile {
  int64_t origin; /* its first index in the caller's numbering */
  int64_t size;
  int64_t before; /* how many of this rank's indices belong to earlier tiles */
  int owner;
} mla_tile;

typedef struct mla_layout {
  const mla_comm *comm;
  mla_tile *tiles; /* and one more, of size 0, whose `before` is this rank's extent */
  int64_t count, widest;
} mla_layout;

/* JAX gives each rank one block of a dimension. These are three readings of that same storage.
 * The dimension is cut into equal segments, a whole number of them in every block of either
 * dimension, and those into tiles, so that a square matrix has square diagonal tiles. */
typedef enum mla_arrangement {
  /* As JAX has it. Ranks would fall idle one after another in a factorization. */
  MLA_BLOCKED,
  /* Tiles taken from the segments in turn: a cyclic layout of P A P^T. Each keeps its owner. */
  MLA_INTERLEAVED,
  /* The sizes and owners of MLA_INTERLEAVED, holding A itself. Tiles change owner. */
  MLA_DEALT,
  MLA_ARRANGEMENT_COUNT
} mla_arrangement;

/* `padded`, at least `size`, is a multiple of `segments`, which is one of the communicator's size.
 */
typedef struct mla_blocking {
  int64_t size, padded, segments, tile;
} mla_blocking;

bool mla_layout_sharded(mla_layout *layout, const mla_comm *comm, mla_blocking blocking,
                        mla_arrangement arrangement, mla_error *error);
bool mla_layout_block_cyclic(mla_layout *layout, const mla_comm *comm, int64_t size, int64_t tile,
                             int first_owner, mla_error *error);
void mla_layout_destroy(mla_layout *layout);

static inline bool mla_owns(const mla_layout *layout, int64_t k) {
  return layout->tiles[k].owner == layout->comm->rank;
}

/* How many indices of tiles [first, end) this rank holds. */
static inline int64_t mla_held(const mla_layout *layout, int64_t first, int64_t end) {
  return layout->tiles[end].before - layout->tiles[first].before;
}

static inline int64_t mla_extent(const mla_layout *layout) {
  return layout->tiles[layout->count].before;
}

#endif
