/* Bulge chasing on the CPU. device.h says what each operation does. */
#ifndef MLA_DEVICE_CPU_CHASE_H
#define MLA_DEVICE_CPU_CHASE_H

#include "device/device.h"

void mla_cpu_chase(mla_device *device, mla_sweeps sweeps);

#endif
