# Needs an installed meshla for its header alone. liblsa_sum.so also needs nvcc and NCCL.
PYTHON ?= python3
NVCC ?= nvcc
ARCH ?= native
INCLUDE = $(shell $(PYTHON) -c 'import meshla; print(meshla.get_include())')

# Device code must be built against the NCCL that will run it: JAX's, if pip installed one.
NCCL ?= $(shell $(PYTHON) -c 'import nvidia.nccl as n; print(*n.__path__)' 2>/dev/null)
NCCL_FLAGS = $(if $(NCCL),-I$(NCCL)/include -L$(NCCL)/lib -Xlinker -rpath=$(NCCL)/lib)

libstencil.so: stencil.c
	$(CC) -std=c11 -O2 -shared -fPIC -I$(INCLUDE) $< -o $@

liblsa_sum.so: lsa_sum.cu
	$(NVCC) -std=c++17 -O2 -arch=$(ARCH) --expt-relaxed-constexpr -shared -Xcompiler -fPIC \
		-I$(INCLUDE) $(NCCL_FLAGS) $< -o $@ -l:libnccl.so.2
