"""Selection of the device and the precision, and control of CPU threads."""

import os
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache

import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from composite.errors import SettingsError, get_registered

MAX_BATCH_SIZE = 128
"""Images per forward pass in inference. A larger batch exceeds a CPU's cache, and is slower."""

_DEVICES = {name: torch.device(name) for name in ("cpu", "cuda")}
_PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16}
_get_openmp_controller = cache(lambda: ThreadpoolController().select(user_api="openmp"))


@dataclass(frozen=True)
class Hardware:
    """`dtype` is the backbone's compute precision. Losses and prototypes are always float32."""

    device: torch.device
    dtype: torch.dtype

    def enable_autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16)

    def has_gpu_memory_for(self, data: Tensor) -> bool:
        """Return whether the device is a GPU with four times the size of `data` free."""
        return self.device.type == "cuda" and data.nbytes < torch.cuda.mem_get_info()[0] / 4

    def __str__(self) -> str:
        return f"{self.device}, {str(self.dtype).removeprefix('torch.')}"


def has_usable_gpu() -> bool:
    """Return whether there is a GPU for which this build of torch has kernels.

    Binary code (sm_NN) runs within its major version, and PTX (compute_NN) on any later GPU.
    """
    if not torch.cuda.is_available():
        return False
    major, minor = torch.cuda.get_device_capability()
    targets = re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    return not targets or any(  # ROCm has other target names
        int(version) <= 10 * major + minor and (kind == "compute" or int(version) // 10 == major)
        for kind, version in targets
    )


def detect_hardware() -> Hardware:
    """Select CUDA if it is usable, and bfloat16 if it is native, since emulation is slower.

    $COMPOSITE_DEVICE (cpu, cuda) and $COMPOSITE_PRECISION (float32, bfloat16) override these.
    """
    name = os.environ.get("COMPOSITE_DEVICE") or ("cuda" if has_usable_gpu() else "cpu")
    device = get_registered(_DEVICES, name, "$COMPOSITE_DEVICE")
    if device.type == "cuda":
        if not has_usable_gpu():
            raise SettingsError("$COMPOSITE_DEVICE is cuda, but torch has no GPU that it supports.")
        torch.backends.cudnn.deterministic = True  # one seed must give one result
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bfloat16 = any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))
    precision = os.environ.get("COMPOSITE_PRECISION") or ("bfloat16" if has_bfloat16 else "float32")
    return Hardware(device, get_registered(_PRECISIONS, precision, "$COMPOSITE_PRECISION"))


def compute_batch_size(image_size: int) -> int:
    """Return how many images with a side of `image_size` pixels fit in a CPU's cache."""
    return min(max(2**19 // image_size**2, 4), MAX_BATCH_SIZE)


def map_per_core(function: Callable[[Tensor], Tensor], shards: Sequence[Tensor]) -> list[Tensor]:
    """Apply `function` to each of `shards` on one core, which avoids a barrier after each layer.

    Use it for bfloat16 only: float32 matrix products start threads that it cannot limit.
    """

    def run_single_threaded(shard: Tensor) -> Tensor:
        torch.get_num_threads()  # initializes this thread's count, which would reset the limit
        with _get_openmp_controller().limit(limits=1):
            return function(shard)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(run_single_threaded, shards))


def run_in_temporary_thread[T](function: Callable[[], T]) -> T:
    """Call `function` in a thread that then exits, and so releases its OpenMP team.

    While two threads own teams, even idle ones, OpenMP workers sleep between operations instead
    of spinning. That makes single-image inference a third slower.
    """
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()
