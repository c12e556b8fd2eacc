/* Local products and triangular solves of any size, built from a device's fast update. */
#pragma once

#include "device/device.h"
#include "dist/context.h"

/* Room to pack the factors of one product at a time. */
typedef struct mla_packing {
  void *buffer; /* NULL for the type's own arithmetic */
  mla_accuracy accuracy;
  int64_t longer, shorter, depth;
  bool first_columns_last; /* as in mla_product */
  const mla_arithmetic *arithmetic;
  double *peaks[2]; /* likewise */
  bool same;        /* whether there is room only for products with mla_product_size's `same` */
} mla_packing;

/* For results of up to `rows` x `cols` either way round, and factors up to `depth` deep. */
mla_packing mla_take_packing(mla_context *context, mla_accuracy accuracy, meshla_type type,
                             int64_t rows, int64_t cols, int64_t depth);

/* For MLA_NORMWISE products A B^H where B is the first rows of A. */
mla_packing mla_take_gram_packing(mla_context *context, meshla_type type, int64_t rows,
                                  int64_t depth);

/* Readies alpha A B^H for mla_update. */
mla_product mla_pack(mla_device *device, double alpha, mla_view a, mla_view b, mla_packing packing);

/* mla_update on whole columns [first, end) of C. `strip` must last as long as the update. */
void mla_update_columns(mla_device *device, mla_stream_id which, mla_view c, mla_product product,
                        int64_t first, int64_t end, mla_strip *strip);

/* C += alpha A B in the foreground, however deep. */
void mla_multiply(mla_device *device, double alpha, mla_view a, mla_view b, mla_view c,
                  mla_packing packing);

/* The same for C = A B. */
void mla_set_product(mla_device *device, mla_view a, mla_view b, mla_view c, mla_packing packing);

/* B = A B for a square A, with room for a copy of B. */
void mla_multiply_in_place(mla_device *device, mla_view a, mla_view b, void *scratch,
                           mla_packing packing);

/* Room for a single-precision operand in double precision; NULL for the other types. A long sum of
 * like terms rounds the same way at each step, so its error grows with its length. */
void *mla_take_double(mla_context *context, meshla_type type, int64_t count);

/* A dense copy of V in that room, or V itself if there is none. */
mla_view mla_in_double(mla_device *device, mla_view v, void *buffer);

/* B = T^-1 B */
void mla_solve_tile(mla_device *device, mla_triangle triangle, mla_view t, mla_view b,
                    mla_packing packing);

/* The same, with the `n1` rows of B that are solved first done on their own. */
void mla_solve_in_two(mla_device *device, mla_triangle triangle, mla_view t, int64_t n1, mla_view b,
                      mla_packing packing);
