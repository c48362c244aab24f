"""Times PyTorch for the benchmarks, which start this script and take turns with it.

The arguments are the field's side, the flush kernel's PTX, and that kernel's blocks,
threads, count and passes. Each line of input names a case, and is answered with one
time in nanoseconds.
"""

import ctypes
import sys
import time
from collections.abc import Callable

import torch


def load_flush(ptx: str, sizes: list[int]) -> Callable[[], None]:
    """Returns a function that queues the benchmarks' own cache flush."""
    blocks, threads, count, passes = sizes
    data = torch.zeros(16 * count, dtype=torch.uint8, device="cuda")
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")

    def call(name: str, *arguments: object) -> None:
        if code := getattr(driver, name)(*arguments):
            raise RuntimeError(f"{name} returned {code}")

    module, kernel = ctypes.c_void_p(), ctypes.c_void_p()
    call("cuModuleLoadData", ctypes.byref(module), ptx.encode())
    call("cuModuleGetFunction", ctypes.byref(kernel), module, b"flush")

    def flush() -> None:
        values = [ctypes.c_uint64(value) for value in (data.data_ptr(), count, passes)]
        pointers = (ctypes.c_void_p * 3)(*map(ctypes.addressof, values))
        shape = (blocks, 1, 1, threads, 1, 1)
        call("cuLaunchKernel", kernel, *shape, 0, stream, pointers, None)

    return flush


def operands(case: str, n: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the destination, full of NaN, and the random source."""
    field = torch.rand((n, n, n), dtype=torch.float64, device="cuda")
    if case == "unpack_x":
        dst, src = field[:, :, 1], field[0].clone()
    elif case == "upload":
        dst, src = field, field.cpu()
    elif case == "download":
        dst, src = field.cpu(), field
    else:
        src = {
            "pack_x": field[:, :, 1],
            "interior": field[1:-1, 1:-1, 1:-1],
            "transpose": field.permute(2, 1, 0),
        }[case]
        dst = torch.empty(src.shape, dtype=torch.float64, device="cuda")
    return dst.fill_(float("nan")), src


def main() -> None:
    """Answers until the input ends."""
    torch.cuda.set_stream(torch.cuda.Stream())
    flush = load_flush(sys.argv[2], [int(size) for size in sys.argv[3:]])
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    prepared = None
    for case in map(str.strip, sys.stdin):
        if case != prepared:
            prepared = case
            dst, src = operands(case, int(sys.argv[1]))
            dst.copy_(src)
            if not torch.equal(dst.cuda(), src.cuda()):
                raise RuntimeError(f"{case} gave a wrong result")
        if dst.is_cuda and src.is_cuda:
            # The first run takes the GPU over from the other process.
            for _ in range(2):
                flush()
                start.record()
                dst.copy_(src)
                end.record()
                end.synchronize()
            print(start.elapsed_time(end) * 1e6, flush=True)
        else:
            began = time.perf_counter_ns()
            dst.copy_(src)
            torch.cuda.current_stream().synchronize()
            print(time.perf_counter_ns() - began, flush=True)


if __name__ == "__main__":
    main()
