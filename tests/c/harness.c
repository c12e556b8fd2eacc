/* Usage: test_core cpu|cuda [the OpenBLAS of a SciPy wheel] */
#include "harness.h"

#include "device/cpu/lapack.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_RANKS = 16 };

meshla_device_kind test_device;
static atomic_int passed, failed;

bool check(bool condition, const char *text, const char *file, int line) {
  atomic_fetch_add(condition ? &passed : &failed, 1);
  if (!condition)
    printf("%s:%d: %s (%s)\n", file, line, text, meshla_last_error());
  return condition;
}

static mla_device *open_device(mla_error *error) {
  const mla_device_ops *backend = mla_device_backend(test_device, error);
  mla_device *device = backend ? backend->open(NULL, error) : NULL;
  if (!device) {
    puts(error->message);
    exit(2);
  }
  return device;
}

void *to_device(const void *host, size_t bytes) {
  mla_error error = {0};
  mla_device *device = open_device(&error);
  void *memory = device->ops->allocate(device, bytes + 1);
  CHECK(memory && device->ops->transfer(device, memory, host, bytes));
  device->ops->close(device);
  return memory;
}

void from_device(void *host, void *memory, size_t bytes) {
  mla_error error = {0};
  mla_device *device = open_device(&error);
  CHECK(device->ops->transfer(device, host, memory, bytes));
  device->ops->release(device, memory);
  device->ops->close(device);
}

typedef struct thread {
  pthread_t id;
  test_rank rank;
  meshla_grid_order order;
  void (*body)(const test_rank *);
} thread;

static void *run_rank(void *argument) {
  thread *t = argument;
  test_rank *r = &t->rank;
  if (CHECK_OK(meshla_grid_create(r->comm, r->rows, r->cols, t->order, test_device, &r->grid)))
    t->body(r);
  meshla_grid_destroy(r->grid);
  meshla_comm_destroy(r->comm);
  return NULL;
}

void run_ranks(int rows, int cols, meshla_grid_order order, void (*body)(const test_rank *),
               const void *arguments) {
  const int size = rows * cols;
  meshla_comm *comms[MOST_RANKS];
  thread threads[MOST_RANKS];
  if (!CHECK(size <= MOST_RANKS) || !CHECK_OK(meshla_comm_create_threads(size, comms)))
    return;
  for (int i = 0; i < size; i++) {
    threads[i] = (thread){.rank = {i, rows, cols, comms[i], NULL, arguments}, order, body};
    pthread_create(&threads[i].id, NULL, run_rank, &threads[i]);
  }
  for (int i = 0; i < size; i++)
    pthread_join(threads[i].id, NULL);
}

static void *scipy_openblas;

static void *find_in_scipy(const char *name) {
  char symbol[64];
  (void)snprintf(symbol, sizeof symbol, strstr(name, "threads") ? "scipy_openblas_%s" : "scipy_%s_",
                 name);
  return dlsym(scipy_openblas, symbol);
}

int main(int argc, char **argv) {
  test_device = argc > 1 && strcmp(argv[1], "cuda") == 0 ? MESHLA_CUDA : MESHLA_CPU;
  setenv("MESHLA_TIMEOUT", "60", 1);
  if (argc > 2) {
    /* NOLINTNEXTLINE(clang-analyzer-optin.taint.GenericTaint): the caller chooses the library */
    scipy_openblas = dlopen(argv[2], RTLD_NOW);
    if (!CHECK(scipy_openblas != NULL) || !CHECK_OK(meshla_private_use_lapack(find_in_scipy)))
      return 2;
  }
  test_block_cyclic();
  test_sharded();
  test_faults();
  printf("checks: %d passed, %d failed\n", passed, failed);
  return failed > 0;
}
