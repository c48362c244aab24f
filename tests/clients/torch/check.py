"""Compares the extension's operations with PyTorch's own. The argument is the extension's file."""

import gc
import importlib.machinery
import importlib.util
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

# About 50 ms.
SLOW_CYCLES = 100_000_000


def load(path: str) -> Any:
    loader = importlib.machinery.ExtensionFileLoader("cuda_safe_torch", path)
    spec = importlib.util.spec_from_loader(loader.name, loader)
    assert spec is not None
    module = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def random(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda")


def layouts() -> Iterator[torch.Tensor]:
    yield random(4, 5, 6)
    yield random(6, 4, 5).permute(1, 2, 0)
    yield random(9, 11, 20)[1::2, 3:8, 2::3]
    yield random(5, 1).expand(4, 5, 6)
    yield random(1024, 1031).t()
    yield random(3, 0)
    yield random(3)[1]


def eventually(happened: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 30
    while not happened():
        assert time.monotonic() < deadline, "it never happened"
        gc.collect()
        torch.cuda.synchronize()
        time.sleep(0.01)


def results_equal_pytorchs_with_no_copy(ours: Any) -> None:
    for x in layouts():
        y = torch.randn_like(x)
        result = ours.add(y, x)
        tensor = torch.from_dlpack(result)
        assert torch.equal(tensor, y + x)
        assert x.numel() == 0 or tensor.data_ptr() == result.address


def any_type_comes_back_with_our_strides(ours: Any) -> None:
    for dtype in [torch.uint8, torch.int64, torch.float16, torch.bfloat16]:
        x = (random(7, 9, 12).abs() * 50).to(dtype)[:, 1:, ::2]
        tensor = torch.from_dlpack(ours.fortran(x))
        assert tensor.dtype == dtype and tensor.stride() == (1, 7, 56)
        assert torch.equal(tensor, x)


def bools_small_floats_and_complex_numbers_keep_their_bits(ours: Any) -> None:
    for dtype in [
        torch.bool,
        torch.float8_e4m3fn,
        torch.float8_e5m2,
        torch.complex64,
        torch.complex128,
    ]:
        # Any bytes, also for a bool.
        size = dtype.itemsize
        data = torch.randint(256, (7, 12 * size), dtype=torch.uint8, device="cuda")
        tensor = torch.from_dlpack(ours.fortran(data.view(dtype)[1:, ::2]))
        assert tensor.dtype == dtype and tensor.stride() == (1, 6), (dtype, tensor)
        found = tensor.t().view(torch.uint8).view(6, 6, size).transpose(0, 1)
        assert torch.equal(found, data.view(7, 12, size)[1:, ::2]), dtype


def a_view_is_written_in_place(ours: Any) -> None:
    whole, term = random(8, 9), random(3, 4)
    expected = whole.clone()
    expected[::2, 1::3].t().add_(term)
    ours.add_(whole[::2, 1::3].t(), term)
    assert torch.equal(whole, expected)


def it_runs_on_the_current_stream_without_waiting(ours: Any) -> None:
    x, side, other = random(1000), torch.cuda.Stream(), torch.cuda.Stream()
    expected = x * 2 + x
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(10 * SLOW_CYCLES)
        result = ours.add(x * 2, x)
        assert not side.query(), "the host has waited"
    # Only the handshake makes this stream wait.
    with torch.cuda.stream(other):
        assert torch.equal(torch.from_dlpack(result), expected)


def the_stream_minus_one_makes_nothing_wait(ours: Any) -> None:
    x, side = random(1000), torch.cuda.Stream()
    expected = x + x
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(10 * SLOW_CYCLES)
        result = ours.add(x, x)
    capsule = result.__dlpack__(stream=-1, max_version=(1, 0))
    assert not side.query(), "the host has waited"
    assert torch.cuda.current_stream().query(), "the current stream waits"
    side.synchronize()
    assert torch.equal(torch.from_dlpack(capsule), expected)


def an_input_is_kept_until_we_have_read_it(ours: Any) -> None:
    x, y, side = random(1000), random(1000), torch.cuda.Stream()
    expected = x + y
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(SLOW_CYCLES)
        ours.add_(x, y)
    del y
    successors = [torch.zeros_like(x) for _ in range(8)]
    side.synchronize()
    assert torch.equal(x, expected) and not any(each.any() for each in successors)


def it_works_under_a_graph(ours: Any) -> None:
    x, y, graph = random(32, 48), random(48, 32), torch.cuda.CUDAGraph()
    earlier = torch.from_dlpack(ours.add(x, x))
    with torch.cuda.graph(graph):
        del earlier
        inner = torch.from_dlpack(ours.add(x * 2, y.t()))
        ours.add_(inner, x)
        result = torch.from_dlpack(ours.fortran(inner)) * 4
        del inner
    for _ in range(3):
        x.normal_()
        y.normal_()
        gc.collect()
        torch.from_dlpack(ours.add(y, y))
        graph.replay()
        assert torch.equal(result, (x * 2 + y.t() + x) * 4)


def bad_input_raises(ours: Any) -> None:
    x = random(4)
    calls: list[tuple[Callable[[], Any], str]] = [
        (lambda: ours.add(x, x.double()), "float64, not float32"),
        (lambda: ours.add(x, x > 0), "bool, not float32"),
        (lambda: ours.add(x, x.to(torch.float8_e4m3fn)), "float8_e4m3fn, not"),
        (lambda: ours.add(x, x.cpu()), "move it"),
        (lambda: ours.add(x, random(5)), "cannot add"),
        (lambda: ours.add_(random(1).expand(4), x), "overlap"),
    ]
    for call, why in calls:
        try:
            call()
        except ValueError as error:
            assert why in str(error), error
        else:
            raise AssertionError(f"no error for {why}")


def all_memory_comes_back(ours: Any) -> None:
    torch.from_dlpack(ours.fortran(random(2)))
    eventually(lambda: torch.cuda.memory_allocated() == 0)
    eventually(lambda: ours.used_bytes() == 0)


def main() -> None:
    ours = load(sys.argv[1])
    torch.manual_seed(1)
    for check in [
        results_equal_pytorchs_with_no_copy,
        any_type_comes_back_with_our_strides,
        bools_small_floats_and_complex_numbers_keep_their_bits,
        a_view_is_written_in_place,
        it_runs_on_the_current_stream_without_waiting,
        the_stream_minus_one_makes_nothing_wait,
        an_input_is_kept_until_we_have_read_it,
        it_works_under_a_graph,
        bad_input_raises,
        all_memory_comes_back,
    ]:
        check(ours)
        print(f"{check.__name__}: ok", flush=True)


if __name__ == "__main__":
    main()
