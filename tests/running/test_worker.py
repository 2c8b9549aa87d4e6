import os
import pickle
import signal
import time
from pathlib import Path

import pytest

from meta_kernels.core.target import find_target
from meta_kernels.running import supervisor
from meta_kernels.running.job import Job
from tests.running.conftest import lines


def test_a_script_runs_as_under_python(run, capfd):
    Path("neighbour.py").write_text("NAME = 'neighbour'")
    script = """
        import atexit, pickle, threading, time, neighbour
        class Own: pass
        pickle.dumps(Own())
        atexit.register(print, "at exit")
        threading.Thread(target=lambda: (time.sleep(0.1), print("thread"))).start()
        print(__name__, sys.argv, neighbour.NAME, os.path.isabs(__file__), os.environ["WANDB_MODE"], flush=True)
        os.write(1, b"native\\n")
        step(x)
        sys.exit(0)
    """
    outcome = run(script, "--json", "a b")
    assert (outcome.status, outcome.finished, outcome.optimizer_steps) == ("ok", True, 1)
    out, err = capfd.readouterr()
    assert not out
    assert "__main__ ['train.py', '--json', 'a b'] neighbour True disabled\n" in err
    assert "native\n" in err and err.endswith("thread\nat exit\n")


def test_a_module_runs_from_the_current_folder(run, capfd):
    Path("package").mkdir()
    Path("package/__main__.py").write_text("import sys; print(__package__, sys.argv[1:])")
    assert supervisor.run(Job("package", ("a",), find_target("A100"), 1 << 30, is_module=True)).finished
    assert "package ['a']" in capfd.readouterr().err


def test_a_stop_cannot_be_caught(run):
    script = """
        while True:
            try:
                step(x)
            except BaseException:
                pass
    """
    outcome = run(script, stop_after=3)
    assert (outcome.status, outcome.finished, outcome.optimizer_steps) == ("ok", False, 3)
    assert outcome.stopped_by == "stop_after"


def test_an_optimizer_inside_another_makes_one_step(run):
    script = """
        class Outer(torch.optim.SGD):
            def step(self):
                super().step()
        optimizer = Outer(model.parameters(), 0.1)
        step(x), step(x)
    """
    assert run(script).optimizer_steps == 2


@pytest.mark.parametrize("rest", ["while True: step(x)", "import time; time.sleep(100)"])
def test_ctrl_c_gives_the_report_so_far(run, rest):
    def interrupt_once(outcome, seconds):
        if outcome.optimizer_steps and not sent:
            sent.append(signal.raise_signal(signal.SIGINT))

    sent = []
    run(f"import time; step(x); time.sleep(0.5 * bool(sys.argv[1:])); step(x)\nif sys.argv[1:]:\n    {rest}")
    outcome = supervisor.run(Job("train.py", ("on",), find_target("A100"), 1 << 30), interrupt_once)
    assert (outcome.status, outcome.finished, outcome.stopped_by) == ("ok", False, "interrupt")
    assert outcome.memory.by_kind["parameters"] == 65 * 64 * 4


def test_a_time_limit_before_the_gpu_is_used_says_nothing(run):
    outcome = run("import time; time.sleep(100)", prelude="", timeout=0.2)
    assert (outcome.status, outcome.stopped_by) == ("unknown", "timeout")


def test_a_crash_is_unknown_and_ends_the_workers(run, capfd):
    script = """
        batches = iter(DataLoader(range(8), num_workers=1))
        print(batches._workers[0].pid, flush=True)
        os.kill(os.getpid(), 9)
    """
    outcome = run(script)
    assert outcome.status == "unknown" and "signal" in outcome.failure.message
    state = Path(f"/proc/{capfd.readouterr().err.split()[-1]}/cmdline")
    deadline = time.monotonic() + 2
    while state.exists() and state.read_bytes() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not state.exists() or not state.read_bytes()


def test_the_disk_stays_as_it_was(run):
    Path("old.pt").write_text("kept")
    outcome = run("os.remove('old.pt'); os.mkdir('out'); torch.save(model.state_dict(), 'out/new.pt')")
    assert [(os.path.relpath(path), action) for path, action in outcome.files] == [
        ("old.pt", "deletes"),
        ("out/new.pt", "writes"),
    ]
    assert sorted(os.listdir()) == ["old.pt", "train.py"]


def test_numpys_text_files_are_in_the_view(run):
    outcome = run("import numpy; numpy.savetxt('a.txt', [1, 2]); assert numpy.loadtxt('a.txt').tolist() == [1, 2]")
    assert (outcome.failure, len(outcome.files), os.listdir()) == (None, 1, ["train.py"])


def test_compile_is_an_assumption(run):
    outcome = run("model = torch.compile(model)\nstep(x)")
    assert [note.line for note in outcome.assumptions if "torch.compile" in note.text] == [2]


def test_math_attention_is_named_with_its_reason(run):
    script = """
        attend, q = torch.nn.functional.scaled_dot_product_attention, torch.ones(2, 2, 8, 16, device="cuda")
        attend(q, q, q)
        attend(*[q.double()] * 3)
        attend(*[q[..., :6].contiguous()] * 3)
        attend(*[q[None]] * 3)
    """
    found = {note.line: note.text for note in run(script).math_attention}
    assert found.keys() == {4, 5, 6}
    assert "float64" in found[4] and "head size 6" in found[5] and "4 dimensions" in found[6]


def test_only_the_waits_of_each_step_are_listed(run):
    script = """
        x = x.cuda()
        for n in range(8):
            step(x)
            model(x).sum().item(), model(x).sum().item()
            if n == 4:
                model(x).cpu()
    """
    assert [(note.line, rate) for note, rate in run(script).waits] == [(5, 2)]


def test_a_snapshot_opens_in_torchs_viewer(run):
    from torch.cuda import _memory_viz

    snapshot = pickle.loads(run("y = torch.ones(1 << 20, device='cuda')\ndel y", keeps_snapshot=True).snapshot)
    events = [event for event in snapshot["device_traces"][0] if event["size"] == 4 << 20]
    assert [event["action"] for event in events] == ["alloc", "free_requested", "free_completed"]
    assert events[0]["frames"][0]["line"] == 2
    assert "4.0MiB" in _memory_viz.trace(snapshot) and "total_allocated" in _memory_viz.segsum(snapshot)


def test_a_failure_has_the_scripts_own_stack(run):
    outcome = run("def bad():\n    step(torch.ones(4, 63))\nstep(x)\nbad()")
    assert (outcome.status, outcome.failure.type, outcome.optimizer_steps) == ("fails", "RuntimeError", 1)
    assert lines(outcome) == [5, 3, 1]
    assert not any("meta_kernels" in frame.file for frame in outcome.failure.stack)


def test_known_lengths_size_a_packed_sequence(run):
    script = """
        from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
        packed = pack_padded_sequence(torch.ones(3, 9, 1 << 20, device="cuda"), [2, 7, 4], True, False)
        padded, lengths = pad_packed_sequence(packed, True)
        assert (len(packed.data), padded.shape[:2], lengths.tolist()) == (13, (3, 7), [2, 7, 4])
    """
    assert run(script).failure is None


def test_typical_probabilities_add_up_to_one(run):
    assert run("assert abs(sum(model(x.cuda()).softmax(1)[0].tolist()) - 1) < 1e-5").failure is None


def test_a_long_loop_keeps_no_more_records(run, monkeypatch):
    monkeypatch.setattr("meta_kernels.device.gpu._KEPT_STEPS", 16)
    script = """
        import gc
        def records(steps):
            for _ in range(steps):
                step(x)
            gc.collect()
            ours = [type(each).__name__ for each in gc.get_objects() if "meta_kernels" in str(type(each).__module__)]
            return sum(map(ours.count, ("Tensor", "Storage", "Step", "Block", "Allocation")))
        optimizer = torch.optim.Adam(model.parameters())
        gc.freeze()
        few, many = records(20), records(150)
        assert 0 < many < few + 100, (few, many)
    """
    assert run(script).failure is None


def test_a_process_that_is_not_forked_is_an_assumption(run):
    script = """
        import multiprocessing
        del __file__  # so that it does not import torch
        process = multiprocessing.get_context("spawn").Process()
        process.start(), process.join()
    """
    assert any("not forked" in note.text for note in run(script).assumptions)


def test_compiled_flex_attention_can_be_captured(run):
    script = """
        from torch.nn.attention.flex_attention import flex_attention
        attend, q = torch.compile(flex_attention), torch.ones(1, 2, 128, 64, device="cuda")
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            attend(q, q, q)
    """
    assert run(script).failure is None
