#include "dist/relayout.h"

#include <stdlib.h>
#include <string.h>

/* Rows that lie together in both layouts. An offset is known only where its owner is this rank. */
typedef struct run {
  int64_t size, from_offset, to_offset;
  int from_owner, to_owner;
} run;

typedef struct plan {
  run *runs;
  int64_t count;
  mla_message *messages;
  char *outgoing, *incoming;
} plan;

static int by_origin(const void *left, const void *right) {
  const int64_t a = ((const mla_tile *)left)->origin, b = ((const mla_tile *)right)->origin;
  return (a > b) - (a < b);
}

static const mla_tile *sort_tiles(const mla_layout *layout, mla_tile *sorted) {
  memcpy(sorted, layout->tiles, (size_t)layout->count * sizeof *sorted);
  qsort(sorted, (size_t)layout->count, sizeof *sorted, by_origin);
  return sorted;
}

/* The runs that this rank sends, receives or moves, in an order that all ranks share. */
static int64_t list_runs(const mla_tile *from, int64_t from_count, const mla_tile *to, int me,
                         run *runs) {
  const mla_tile *const last = from + from_count;
  int64_t count = 0;
  for (int64_t index = 0; from < last;) {
    const int64_t from_end = from->origin + from->size, to_end = to->origin + to->size;
    const int64_t end = mla_min(from_end, to_end);
    const run next = {end - index, from->before + index - from->origin,
                      to->before + index - to->origin, from->owner, to->owner};
    const bool stays = next.from_owner == next.to_owner && next.from_offset == next.to_offset;
    if ((next.from_owner == me || next.to_owner == me) && !stays)
      runs[count++] = next;
    from += end == from_end;
    to += end == to_end;
    index = end;
  }
  return count;
}

/* A run's place in a buffer that mirrors the strip, as a dense block. */
static mla_view parcel(char *buffer, mla_view strip, int64_t offset, int64_t size) {
  return mla_dense_like(buffer + offset * strip.cols * mla_type_bytes(strip.type),
                        mla_rows(strip, offset, size));
}

static mla_message message(mla_view v, int peer, bool outgoing) {
  return (mla_message){
      .data = v.data, .bytes = mla_view_bytes(v), .peer = peer, .outgoing = outgoing};
}

static void move_strip(const mla_comm *comm, mla_view strip, plan p) {
  int64_t messages = 0;
  for (const run *r = p.runs; r < p.runs + p.count; r++) {
    if (r->from_owner != comm->rank) {
      p.messages[messages++] =
          message(parcel(p.incoming, strip, r->to_offset, r->size), r->from_owner, false);
      continue;
    }
    const mla_view sent = parcel(p.outgoing, strip, r->from_offset, r->size);
    mla_copy(comm->device, mla_rows(strip, r->from_offset, r->size), sent);
    if (r->to_owner != comm->rank)
      p.messages[messages++] = message(sent, r->to_owner, true);
  }
  mla_exchange(comm, p.messages, messages);
  for (const run *r = p.runs; r < p.runs + p.count; r++) {
    if (r->to_owner != comm->rank)
      continue;
    const mla_view arrived = r->from_owner == comm->rank
                                 ? parcel(p.outgoing, strip, r->from_offset, r->size)
                                 : parcel(p.incoming, strip, r->to_offset, r->size);
    mla_copy(comm->device, arrived, mla_rows(strip, r->to_offset, r->size));
  }
}

/* A CPU that moves pieces of contiguous lines, and sends nothing, is fastest within its cache. */
static int64_t strip_width(const mla_comm *comm, mla_view v, plan p, int64_t widest) {
  enum { CACHE_BYTES = 1 << 18 };
  bool narrow = comm->device->ops->host_memory && !v.row_major && p.count > 0;
  for (int64_t i = 0; i < p.count; i++)
    narrow &= p.runs[i].from_owner == p.runs[i].to_owner;
  return narrow ? mla_min(widest, 1 + CACHE_BYTES / (v.rows * mla_type_bytes(v.type))) : widest;
}

static bool is_same(const mla_layout *a, const mla_layout *b) {
  bool same = a->count == b->count;
  for (int64_t k = 0; k < a->count && same; k++)
    same = a->tiles[k].origin == b->tiles[k].origin && a->tiles[k].owner == b->tiles[k].owner;
  return same;
}

void mla_relayout_rows(mla_view v, const mla_layout *from, const mla_layout *to,
                       mla_workspace workspace) {
  if (is_same(from, to))
    return;
  const mla_comm *comm = from->comm;
  const int64_t tiles = from->count + to->count, width = mla_min(v.cols, from->widest);
  const size_t entry = (size_t)mla_type_bytes(v.type);
  mla_tile *sorted = mla_take(&workspace, MLA_HOST_MEMORY, tiles, sizeof(mla_tile));
  plan p;
  p.runs = mla_take(&workspace, MLA_HOST_MEMORY, tiles, sizeof(run));
  p.messages = mla_take(&workspace, MLA_HOST_MEMORY, tiles, sizeof(mla_message));
  p.outgoing = mla_take(&workspace, MLA_DEVICE_MEMORY, v.rows * width, entry);
  p.incoming = mla_take(&workspace, MLA_DEVICE_MEMORY, comm->size > 1 ? v.rows * width : 0, entry);
  if (mla_measuring(&workspace))
    return;

  p.count = list_runs(sort_tiles(from, sorted), from->count, sort_tiles(to, sorted + from->count),
                      comm->rank, p.runs);
  const int64_t step = strip_width(comm, v, p, width);
  for (int64_t left = 0; left < v.cols; left += step)
    move_strip(comm, mla_cols(v, left, mla_min(step, v.cols - left)), p);
}

mla_matrix mla_relayout(mla_matrix a, const mla_layout *rows, const mla_layout *cols,
                        mla_workspace workspace) {
  mla_relayout_rows(a.local, a.rows, rows, workspace);
  mla_relayout_rows(mla_transpose(a.local), a.cols, cols, workspace);
  return (mla_matrix){a.local, rows, cols};
}
