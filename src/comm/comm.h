/* Messages between ranks, as a table that each transport fills in.
 *
 * Buffers are in the device's memory, and operations are ordered with its foreground lane. They go
 * on after a local error, so that no peer is left waiting. */
#ifndef MLA_COMM_COMM_H
#define MLA_COMM_COMM_H

#include "device/device.h"

typedef struct mla_message {
  void *data;
  size_t bytes;
  int peer; /* the other end; in a broadcast, the root */
  bool outgoing;

  /* The transport's own. */
  uintptr_t state;
  struct mla_message *next;
  int32_t from, to;
} mla_message;

typedef struct mla_reduction {
  void *data;
  int64_t count;
  bool maximum;     /* of int64_t values; otherwise a sum... */
  meshla_type real; /* ...of float or double values */
} mla_reduction;

static inline size_t mla_reduction_width(mla_reduction r) {
  return r.maximum ? sizeof(int64_t) : (size_t)mla_type_bytes(r.real);
}

typedef struct mla_comm mla_comm;

typedef struct mla_comm_ops {
  bool host_memory; /* a GPU's buffers must be staged */
  bool (*broadcast)(const mla_comm *comm, mla_message *pieces, int64_t count);
  /* Every rank gets the same bits. */
  bool (*reduce)(const mla_comm *comm, mla_reduction reduction);
  /* Point to point, all at once. Messages between two ranks pair up in order. */
  bool (*exchange)(const mla_comm *comm, mla_message *messages, int64_t count);
} mla_comm_ops;

struct mla_comm {
  const mla_comm_ops *ops; /* may be NULL for a single rank */
  mla_device *device;
  void *transport;
  int rank, size;
  int first, step; /* rank r is number first + r * step of the whole grid */
};

/* The three communicators of a grid. A rank's number in `vertical` is its grid row, and in
 * `horizontal` its grid column. */
typedef struct mla_grid_comms {
  mla_comm all, vertical, horizontal;
} mla_grid_comms;

/* Numbers the ranks. A transport then supplies `ops` and `transport`. */
mla_grid_comms mla_grid_comms_arrange(mla_device *device, int rank, int rows, int cols,
                                      meshla_grid_order order);

/* All are collective. A message has at least one byte. */
void mla_broadcast(const mla_comm *comm, mla_message *pieces, int64_t count);
void mla_reduce(const mla_comm *comm, mla_reduction reduction);
void mla_exchange(const mla_comm *comm, mla_message *messages, int64_t count);

/* Collective, and waits for the device. True if no rank has an error and all give the same
 * fingerprint; otherwise every rank has an error afterwards. */
bool mla_agree(const mla_comm *comm, uint64_t fingerprint);

#endif
