from meta_kernels.running.collector import EARLY

CYCLES = """
import gc
for _ in range(150):
    cycle = [torch.empty(100, device="cuda")]
    cycle.append(cycle)
    {}
    step(x)
"""


def test_a_cycle_that_the_collector_frees_is_an_assumption(run):
    assert EARLY in [note.text for note in run(CYCLES.format("pass")).assumptions]
    assert EARLY not in [note.text for note in run(CYCLES.format("cycle.clear()")).assumptions]


def test_the_script_can_collect_an_object_that_is_older_than_its_modules(run):
    source = """
    trial = {}
    trial["self"], trial["model"] = trial, torch.nn.Linear(64, 64).cuda()
    del trial
    gc.collect()
    assert torch.cuda.memory_allocated() == 0
    """
    outcome = run(source, prelude="import gc, torch")
    assert outcome.status == "ok", outcome.failure
    assert EARLY not in [note.text for note in outcome.assumptions]


def test_a_variable_is_freed_when_it_is_deleted_after_memory_has_run_out(run):
    source = """
    def retry():
        batch = torch.empty(600 << 20, dtype=torch.uint8, device="cuda")
        try:
            batch.clone()
        except torch.OutOfMemoryError:
            del batch
        return torch.empty(600 << 20, dtype=torch.uint8, device="cuda")
    retry()
    """
    assert run(source).status == "ok"
