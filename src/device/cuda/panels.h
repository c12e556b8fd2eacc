/* getrf and geqrf from kernels that each factor a few columns, with the host out of the loop. */
#pragma once

#include "device/cuda/kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A kernel takes so many bytes of each row, and a thread block so many rows. */
enum { MLA_SLAB_BYTES = 128, MLA_SLAB_ROWS = 1024, MLA_MOST_SLABS = 64 };
/* For the messages between those blocks. */
enum { MLA_MAILBOX_BYTES = 1 << 16 };
/* The largest triangle that one kernel solves with. */
enum { MLA_SLAB_SOLVE_ROWS = 256 };

typedef struct mla_panels {
  int most_slabs; /* that the GPU can run at once */
  uint32_t columns_done;
  void *mailbox; /* starts as zeros */
  char *scratch; /* or NULL, until a QR factorization needs it */
} mla_panels;

/* A failure is left as CUDA's last error. */
void mla_panels_create(mla_panels *panels);
void mla_panels_reserve(mla_panels *panels, mla_panel_size size);
void mla_panels_destroy(mla_panels *panels);

/* As the device's `lu` and `qr`. False for a panel that they do not take. */
bool mla_panels_lu(mla_panels *panels, mla_device *device, mla_view a, int64_t *pivots);
bool mla_panels_qr(mla_panels *panels, mla_device *device, mla_view a, void *tau);

/* Returns most_slabs. */
int mla_slabs_load(void);
/* Both factor `count` columns of A from its diagonal entry `first` on. LU swaps A's whole rows. */
void mla_launch_lu_slabs(mla_panels *panels, mla_device *device, mla_view a, int64_t first,
                         int64_t count, int64_t *pivots);
/* B = L^-1 B, for a unit lower triangle. */
void mla_launch_solve_slabs(mla_device *device, mla_view l, mla_view b);
/* Also writes out V and, if A is as wide as a kernel takes, Y = V T. */
void mla_launch_qr_slabs(mla_panels *panels, mla_device *device, mla_view a, void *tau, mla_view v,
                         mla_view y);

#ifdef __cplusplus
}
#endif
