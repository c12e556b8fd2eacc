#include "scipy_blas.h"

#include "device/cpu/lapack.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

static void *scipy_openblas;

static void *find_in_scipy(const char *name) {
  char symbol[64];
  (void)snprintf(symbol, sizeof symbol, strstr(name, "threads") ? "scipy_openblas_%s" : "scipy_%s_",
                 name);
  return dlsym(scipy_openblas, symbol);
}

bool use_scipy_blas(const char *path) {
  if (strcmp(path, "-") == 0)
    return true;
  scipy_openblas = dlopen(path, RTLD_NOW);
  return scipy_openblas && meshla_private_use_lapack(find_in_scipy) == MESHLA_SUCCESS;
}
