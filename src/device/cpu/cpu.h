#ifndef MLA_DEVICE_CPU_CPU_H
#define MLA_DEVICE_CPU_CPU_H

#include "device/device.h"

extern const mla_device_ops mla_cpu_ops;

#endif
