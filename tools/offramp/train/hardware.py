"""Where training runs, and at what precision."""

import ctypes
import platform

import torch

# From glibc's malloc.h, each with the most that it takes.
TRIM_THRESHOLD = (-1, 2**31 - 1)
MMAP_THRESHOLD = (-3, 2**25)


def best_device() -> tuple[torch.device, torch.dtype]:
    """bfloat16 only where the processor has it: emulated, it is several times slower than float32."""
    if torch.cuda.is_available():
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.device("cuda"), torch.bfloat16 if native else torch.float32
    if torch.backends.mps.is_available():
        return torch.device("mps"), torch.float32
    # Torch has no public way to ask this. If a release drops the private one, training uses float32.
    has_bfloat16 = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    native = torch.backends.cpu.get_cpu_capability() == "AVX512" and has_bfloat16()
    return torch.device("cpu"), torch.bfloat16 if native else torch.float32


def keep_freed_memory() -> None:
    """Otherwise glibc hands each step's activations back to the kernel, and the next step faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        for setting in (TRIM_THRESHOLD, MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(*setting)
