"""A question for CUDA's driver, which programs ask before JAX starts."""

import ctypes

_SUPPORTS_VIRTUAL_MEMORY = 102  # a CUdevice_attribute


def device_supports_vmm(device: int = 0) -> bool:
    """Whether the GPU with this ordinal can use JAX's "vmm" allocator."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise RuntimeError(f"device_supports_vmm needs NVIDIA's driver: {error}") from error
    handle, answer = ctypes.c_int(), ctypes.c_int()
    status = (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(handle), int(device))
        or driver.cuDeviceGetAttribute(ctypes.byref(answer), _SUPPORTS_VIRTUAL_MEMORY, handle)
    )
    if status:
        raise RuntimeError(
            f"CUDA's driver cannot describe GPU {device} (error {status}). Check the ordinal and "
            "CUDA_VISIBLE_DEVICES."
        )
    return answer.value != 0
