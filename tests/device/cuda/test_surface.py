"""`torch.cuda` and `torch.accelerator` on the virtual GPU."""

import copy
import inspect
import io
import pickle
import warnings

import pytest
import torch
from torch import nn
from torch.cuda import current_device, memory_allocated

from meta_kernels import ShapeError, UnsupportedOp, target, trace, virtual_gpu
from tests.harness import T

MIB = 1 << 20
# For the parameters that have no default, by name.
ARGUMENTS = {
    **dict.fromkeys(("device", "peer_device", "seed", "res", "debug_mode", "range_id", "mem_ptr", "code"), lambda: 0),
    **dict.fromkeys(("size", "data_ptr", "stream_ptr"), lambda: 512),
    **dict.fromkeys(("msg", "path_to_so_file", "alloc_fn_name", "free_fn_name", "path"), lambda: "text"),
    **dict.fromkeys(("pool", "allocator"), lambda: None),
    "fraction": lambda: 1.0,
    "stream": lambda: torch.cuda.Stream(),
    "streams": lambda: [torch.cuda.Stream()],
    "obj": lambda: torch.ones(1, device="cuda"),
    "new_state": lambda: torch.cuda.get_rng_state(),
    "new_states": lambda: torch.cuda.get_rng_state_all(),
    "cuda_graph": lambda: torch.cuda.CUDAGraph(),
    "callables": lambda: nn.Linear(2, 2).cuda(),
    "sample_args": lambda: (torch.ones(3, 2, device="cuda"),),
    "fn": lambda: abs,
    "inputs": lambda: [1],
}
PUBLIC = [
    (module, name)
    for module in (torch.cuda, torch.cuda.nvtx, torch.cuda.profiler, torch.accelerator)
    for name in module.__all__
    if callable(value := getattr(module, name)) and not (isinstance(value, type) and issubclass(value, Exception))
]


def arguments_of(function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return []
    needed = [p for p in parameters if p.default is p.empty and (p.kind is not p.VAR_POSITIONAL or p.name == "inputs")]
    return [ARGUMENTS.get(p.name, lambda: None) for p in needed if p.kind not in (p.VAR_KEYWORD, p.KEYWORD_ONLY)]


@pytest.mark.parametrize(("module", "name"), PUBLIC, ids=lambda each: getattr(each, "__name__", each))
def test_every_public_name_is_served_or_refused(module, name):
    makers = arguments_of(getattr(module, name))
    with virtual_gpu("H100"), warnings.catch_warnings(action="ignore"):
        try:
            result = getattr(module, name)(*[make() for make in makers])
            if hasattr(result, "__enter__") and name != "Graph" and name != "CUDAGraph":
                with result:
                    pass
        except UnsupportedOp as error:
            assert "virtual GPU has no" in str(error)


def test_the_current_device_says_what_cuda_means():
    with virtual_gpu(count=2):
        x = torch.ones(2)
        first = x.to("cuda")
        torch.cuda.set_device(1)
        with torch.cuda.device(0):
            inner = torch.empty(1, device="cuda")
        found = [first, inner, x.to("cuda"), x.cuda(), nn.Linear(2, 2).to(0).weight, torch.cuda.FloatTensor(2)]
        assert [each.device.index for each in found] == [0, 0, 1, 1, 0, 1]
        assert (current_device(), torch.accelerator.current_device_index(), torch.cuda.device_count()) == (1, 1, 2)
        assert torch.device(1) == torch.device("cuda:1") and isinstance(first, torch.cuda.FloatTensor)
        with pytest.raises(RuntimeError, match="invalid device ordinal"):
            x.to("cuda:2")


def test_a_trace_shows_a_gpu_only_once_one_is_named_or_used():
    def look():
        return torch.cuda.is_available(), torch.accelerator.is_available()

    assert trace(look).outputs == look()
    with target("T4"):
        assert trace(look).outputs == (True, True)


def test_events_have_a_positive_time_and_eagers_checks():
    with virtual_gpu():
        start, end, untimed = torch.cuda.Event(True), torch.cuda.Event(enable_timing=True), torch.cuda.Event()
        with pytest.raises(ValueError, match="must be recorded"):
            start.elapsed_time(end)
        for event in (start, end, untimed):
            event.record()
        assert start.elapsed_time(end) > 0 and isinstance(start, torch.cuda.Event)
        with pytest.raises(ValueError, match="enable_timing"):
            start.elapsed_time(untimed)


def test_a_stream_has_its_own_pools():
    with virtual_gpu():
        stream = torch.cuda.Stream()
        torch.empty(MIB, device="cuda")
        with torch.cuda.stream(stream):
            assert torch.cuda.current_stream() == stream == torch.accelerator.current_stream()
            torch.empty(MIB, device="cuda").record_stream(torch.cuda.default_stream())
        assert torch.cuda.current_stream() == torch.cuda.default_stream() and isinstance(stream, torch.Stream)
        assert (memory_allocated(), torch.cuda.memory_reserved()) == (0, 40 * MIB)


def test_generators_repeat_their_draws():
    with virtual_gpu():
        torch.manual_seed(3)
        state, first = torch.cuda.get_rng_state(), torch.randperm(50, device="cuda").tolist()
        assert sorted(first) == list(range(50)) != first != torch.randperm(50, device="cuda").tolist()
        torch.cuda.set_rng_state(state)
        assert torch.randperm(50, device="cuda").tolist() == first and torch.cuda.initial_seed() == 3
        with pytest.raises(RuntimeError, match="generator"):
            torch.rand(2, device="cuda", generator=torch.Generator())


def test_pinned_memory():
    with virtual_gpu():
        x = torch.arange(4)
        made = [x.pin_memory(), torch.empty(2, pin_memory=True), x.cuda().to("cpu", non_blocking=True)]
        assert [each.is_pinned() for each in (x, x.cuda().cpu(), *made)] == [False, False, True, True, True]


def test_the_counters():
    with virtual_gpu():
        small, large = torch.empty(100, device="cuda"), torch.empty(3 * MIB, dtype=torch.uint8, device="cuda")
        del large
        stats = torch.cuda.memory_stats()
        assert [stats[f"allocated_bytes.all.{when}"] for when in ("current", "peak", "freed")] == [
            512,
            512 + 3 * MIB,
            3 * MIB,
        ]
        assert (stats["requested_bytes.small_pool.current"], stats["segment.all.current"]) == (small.nbytes, 2)
        assert (stats["inactive_split.all.current"], stats["inactive_split_bytes.all.current"]) == (1, 2 * MIB - 512)
        assert [segment["total_size"] for segment in torch.cuda.memory_snapshot()] == [2 * MIB, 20 * MIB]
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        assert torch.cuda.max_memory_reserved() == torch.accelerator.memory_reserved() == 2 * MIB
        assert "Allocated memory" in torch.cuda.memory_summary()


def test_a_memory_fraction_is_followed():
    def fill():
        torch.cuda.set_per_process_memory_fraction(0.5)
        return torch.empty(60 << 30, dtype=torch.uint8, device="cuda")

    with target("H100"):
        assert not trace(fill).memory().fits()
    with virtual_gpu("H100"), pytest.raises(torch.OutOfMemoryError):
        fill()


# Whether each waits for the GPU, and whether a capture refuses it, as on an H100 with torch 2.11.
CALLS = {
    "x.sum().item()": (True, True),
    "x[x > 0]": (True, True),
    "x.__setitem__(x > 0, 1.0)": (False, False),
    "x.__setitem__(0, 1.0)": (True, True),
    "x.cpu()": (True, True),
    "x.to('cpu', non_blocking=True)": (False, False),
    "host.cuda()": (True, True),
    "host.to(0, non_blocking=True)": (False, True),
    "pinned.to(0, non_blocking=True)": (False, False),
    "x[[0, 1]]": (True, True),
    "x[index]": (False, False),
    "torch.tensor([1.0], device=0)": (True, True),
    "x * host[0]": (False, False),
    "torch.cuda.synchronize()": (False, True),
    "torch.cuda.current_stream().query()": (False, True),
    "nn.functional.one_hot(index, 3)": (False, False),
    "nn.functional.one_hot(index)": (True, True),
    "x.repeat_interleave(2)": (False, False),
    "torch.multinomial(x, 1)": (False, False),
    "torch.linalg.inv(x.diag())": (True, True),
    "torch.linalg.eigh(x.diag())": (True, True),
    "torch.bincount(index)": (True, True),
    "x.masked_scatter(x > 0, x)": (False, False),
    "torch.randperm(4, device=0)": (False, False),
    "torch.normal(x, x)": (True, True),
    "x.unique()": (True, True),
}


@pytest.mark.parametrize("call", CALLS)
def test_what_waits_for_the_gpu(call):
    def raises(run):
        try:
            run()
        except RuntimeError as error:
            assert "captur" in str(error) or "synchronizing" in str(error)
            return True
        return False

    def in_debug_mode():
        torch.cuda.set_sync_debug_mode("error")
        eval(call, globals(), names)

    def in_a_capture():
        torch.cuda.set_sync_debug_mode(0)
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            eval(call, globals(), names)

    with virtual_gpu():
        x, host = torch.ones(4, device="cuda"), torch.ones(4)
        names = {"x": x, "host": host, "pinned": host.pin_memory(), "index": x.long()}
        assert (raises(in_debug_mode), raises(in_a_capture)) == CALLS[call]


def test_a_capture_in_a_trace_refuses_a_mask():
    def capture(x):
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            return x[x > 0]

    with pytest.raises(ShapeError, match="capturing"):
        trace(capture, T(4, device="cuda"))


def test_a_graph_keeps_its_pool_and_its_results_are_not_known():
    with virtual_gpu() as gpu:
        x, graph = torch.zeros(MIB, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y = (x + 1).sum()
        x.fill_(2)
        graph.replay()
        torch.cuda.empty_cache()
        assert torch.cuda.memory_reserved() == 42 * MIB
        y.item()
        assert "typical" in gpu.assumptions[-1].reason


def on_both(program):
    """Makes a test of a program that asserts what it would find on a card."""

    @pytest.mark.parametrize("is_traced", [False, True])
    def test(is_traced):
        with target("H100") if is_traced else virtual_gpu("H100"):
            trace(program) if is_traced else program()

    return test


@on_both
def test_a_generators_state_moves_on_and_is_copied():
    generator = torch.Generator("cuda").manual_seed(5)
    torch.rand(4, device="cuda", generator=generator)
    for each in (generator, copy.deepcopy(generator), torch.Generator("cuda").set_state(generator.get_state())):
        assert (each.device.type, each.initial_seed(), each.get_offset()) == ("cuda", 5, 4)
    with pytest.raises(RuntimeError, match="generator"):
        torch.randperm(3, generator=generator)
    with pytest.raises(TypeError):
        torch.set_rng_state(torch.get_rng_state().cuda())


def test_a_state_from_the_middle_repeats_the_draws_after_it():
    with virtual_gpu():
        x = torch.ones(9, device="cuda")
        first, state = torch.rand_like(x).tolist(), torch.cuda.get_rng_state()
        later = [torch.rand_like(x).tolist() for _ in range(2)]
        torch.cuda.set_rng_state(state)
        assert [torch.rand_like(x).tolist() for _ in range(2)] == later and first != later[0] != later[1]


@on_both
def test_the_libraries_are_there():
    backends, x = torch.backends.cuda, torch.ones(1, 2, 8, 64, device="cuda")
    with torch.backends.cudnn.flags(enabled=True):
        assert torch.version.cuda and torch.backends.cudnn.is_available() and torch.backends.cudnn.is_acceptable(x)
    calls = [backends.SDPAParams(q, q, q, None, 0.0, False, False) for q in (x, x.half())]
    assert list(map(backends.can_use_flash_attention, calls)) == [False, True]
    with torch.autograd.profiler.emit_nvtx():
        assert backends.can_use_efficient_attention(calls[0])


def test_the_version_is_put_back():
    before = dict(vars(torch.version))
    with virtual_gpu():
        pass
    assert vars(torch.version) == before


@on_both
def test_a_copy_that_does_not_block_and_shared_memory():
    pinned, model = torch.ones(4).pin_memory(), nn.Linear(2, 2).share_memory()
    torch.cuda.set_sync_debug_mode("error")
    assert pinned.cuda(non_blocking=True).to("cpu", non_blocking=True).is_pinned() and model.weight.is_shared()
    with pytest.raises(RuntimeError, match="synchronizing"):
        str(pinned.cuda(non_blocking=True))


def test_known_values_are_printed_as_torch_prints_them():
    with virtual_gpu():
        x = torch.arange(2.0, device="cuda", requires_grad=True)
        assert repr(x.half()) == (
            "tensor([0., 1.], device='cuda:0', dtype=torch.float16,\n       grad_fn=<ToCopyBackward0>)"
        )
        assert f"{x.sum():.2f} {x.long().cpu()}" == "1.00 tensor([0, 1])"
        assert float(f"{nn.Linear(2, 1).cuda()(x)[0]:.2f}") > 0


@on_both
def test_samplers_run_without_a_loader():
    parts = [list(torch.utils.data.DistributedSampler(range(10), 2, rank)) for rank in (0, 1)]
    assert sorted(parts[0] + parts[1]) == sorted(torch.utils.data.RandomSampler(range(10))) == list(range(10))


@on_both
def test_cuda_starts_with_its_first_tensor():
    assert not torch.cuda.is_initialized()
    assert torch.ones(1, device="cuda").is_cuda and torch.cuda.is_initialized()


@pytest.mark.filterwarnings("ignore")
def test_a_profile_stays_off_the_disk(tmp_path):
    with virtual_gpu() as gpu:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            torch.ones(2, device="cuda")
        profile.export_chrome_trace(str(tmp_path / "profile.json"))
        assert (tmp_path / "profile.json").exists()
    assert not list(tmp_path.iterdir()) and "a profile leaves out the GPU" in [each.reason for each in gpu.assumptions]


@pytest.mark.parametrize(
    "call",
    [
        lambda: torch.set_default_tensor_type("torch.cuda.FloatTensor"),
        lambda: type("Mine", (torch.cuda.Stream,), {})(),
        lambda: torch.nn.parallel.comm.broadcast(torch.ones(1), [0]),
    ],
)
def test_what_is_not_served_is_refused(call):
    with virtual_gpu(), pytest.raises(UnsupportedOp, match="virtual GPU has no"):
        call()


@on_both
def test_a_capture_must_join_the_streams_that_it_forks():
    def capture(is_joined):
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                x + 1
            if is_joined:
                torch.cuda.current_stream().wait_stream(side)

    side, x = torch.cuda.Stream(), torch.ones(2, device="cuda")
    capture(True)
    with pytest.raises(RuntimeError, match="unjoined"):
        capture(False)


@pytest.mark.parametrize(
    "read", [lambda x: x.numpy(force=True), lambda x: torch.tensor([x, x]), lambda x: torch.cuda.Event()]
)
def test_more_that_a_capture_refuses(read):
    with virtual_gpu(), pytest.raises(RuntimeError, match="capturing"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        torch.cuda.current_stream().record_event(read(torch.ones((), device="cuda"))).query()


def test_an_event_stays_on_its_gpu():
    with virtual_gpu(count=2), pytest.raises(RuntimeError, match="does not match"):
        torch.cuda.current_stream().record_event().record(torch.cuda.Stream(1))


@on_both
def test_a_capture_refuses_a_read_whose_answer_is_known():
    x = torch.ones(1, device="cuda")
    for read in (torch.Tensor.item, lambda x: bool((x > 0).all()), lambda x: torch.save(x, io.BytesIO())):
        read(x)
        with pytest.raises(RuntimeError), torch.cuda.graph(torch.cuda.CUDAGraph()):
            read(x)


@on_both
def test_seeds_reach_every_gpu_and_a_pickle():
    torch.cuda.manual_seed_all(4)
    generator = pickle.loads(pickle.dumps(torch.Generator().manual_seed(3)))
    assert (generator.initial_seed(), torch.cuda.default_generators[1].initial_seed()) == (3, 4)
    assert next(iter(torch.utils.data.RandomSampler(range(5), True, 10**12))) < 5


@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif(not hasattr(torch.jit, "save"), reason="this release has no TorchScript")
def test_a_scripted_module_stays_off_the_disk(tmp_path):
    with virtual_gpu():
        torch.jit.save(torch.jit.script(nn.ReLU()), tmp_path / "model.pt")
        assert torch.jit.load(tmp_path / "model.pt").original_name == "ReLU"
    assert not list(tmp_path.iterdir())
