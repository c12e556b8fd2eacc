#ifndef MLA_DEVICE_CUDA_CUDA_H
#define MLA_DEVICE_CUDA_CUDA_H

#include "device/device.h"

extern const mla_device_ops mla_cuda_ops;

#endif
