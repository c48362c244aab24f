"""Times PyTorch for the benchmarks, which start this script and take turns with it.

The arguments are the field's side, the flush kernel's PTX, and that kernel's blocks,
threads, count and passes. Each line of input names a case, and is answered with one
time in nanoseconds. A permutation is named as `torch` or `compiled`, and then a JSON
list of its element's size, its shape and its axes.
"""

import ctypes
import json
import math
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


def permutation(case: str) -> Callable[[], object]:
    """Returns a function that queues a permutation, whose result has been checked."""
    how, described = case.split(" ", 1)
    size, shape, axes = json.loads(described)
    kinds = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    count = math.prod(shape)
    words = torch.rand(2 * (count * size // 16 + 1), dtype=torch.float64, device="cuda")
    src = words.view(kinds.get(size, torch.complex128))[:count].view(shape)
    turned = src.permute(axes)
    if how == "compiled":
        torch.compiler.reset()
        compiled = torch.compile(lambda x: x.permute(axes).contiguous(), dynamic=False)
        return checked(case, lambda: compiled(src), turned)
    dst = torch.zeros(turned.shape, dtype=src.dtype, device="cuda")
    return checked(case, lambda: dst.copy_(turned), turned)


def checked(
    case: str, work: Callable[[], torch.Tensor], expected: torch.Tensor
) -> Callable[[], object]:
    """Returns `work`, once it has given the right result."""
    if not torch.equal(work().cuda(), expected.cuda()):
        raise RuntimeError(f"{case} gave a wrong result")
    return work


def prepare(case: str, n: int) -> Callable[[], object]:
    """Returns a function that does the work of a case."""
    if " " in case:
        return permutation(case)
    dst, src = operands(case, n)
    return checked(case, lambda: dst.copy_(src), src)


def main() -> None:
    """Answers until the input ends."""
    torch.cuda.set_stream(torch.cuda.Stream())
    flush = load_flush(sys.argv[2], [int(size) for size in sys.argv[3:]])
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    prepared = None
    for case in map(str.strip, sys.stdin):
        if case != prepared:
            prepared, work = case, prepare(case, int(sys.argv[1]))
        if case in ("upload", "download"):
            began = time.perf_counter_ns()
            work()
            torch.cuda.current_stream().synchronize()
            print(time.perf_counter_ns() - began, flush=True)
        else:
            # The first run takes the GPU over from the other process.
            for _ in range(2):
                flush()
                start.record()
                work()
                end.record()
                end.synchronize()
            print(start.elapsed_time(end) * 1e6, flush=True)


if __name__ == "__main__":
    main()
