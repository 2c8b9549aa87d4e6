import pytest

from tests.running.conftest import lines

FULL = """
import types
state = types.SimpleNamespace(kept=[])
for _ in range(99):
    state.kept.append({})
"""
LARGE = "torch.ones(1 << 16, 64, device='cuda')"


@pytest.mark.parametrize(
    ("kept", "holder"),
    [
        (LARGE, "the list `state.kept`"),
        (f"{LARGE}[0]", "a view in the list `state.kept`, which keeps its whole base"),
        (f"model({LARGE}).sum()", "the autograd graph of the list `state.kept`"),
    ],
)
def test_what_holds_a_full_gpu(run, kept, holder):
    outcome = run(FULL.format(kept), capacity=256 << 20)
    assert (outcome.status, lines(outcome)) == ("out_of_memory", [5])
    largest = outcome.memory.holdings[0]
    assert (largest.holder, largest.made_at) == (holder, "train.py:5") and largest.nbytes > 150 << 20


def test_a_comprehension_holds_graphs_too(run):
    outcome = run(f"[model({LARGE}).sum() for _ in range(99)]", capacity=256 << 20)
    assert outcome.memory.holdings[0].holder == "the autograd graph of a list that has no name yet"


def test_a_leak_runs_out_where_it_was_said_to(run):
    script = """
        def main():
            kept = []
            for _ in range(int(sys.argv[1])):
                step(x)
                kept.append(torch.ones(5 << 20, device="cuda"))
        main()
    """
    memory = run(script, "10", capacity=600 << 20).memory
    assert (memory.growth_per_step, memory.holdings[0].holder) == (20 << 20, "the list `kept`")
    assert abs(run(script, "99", capacity=600 << 20).optimizer_steps - memory.runs_out_at_step) <= 2


@pytest.mark.parametrize(
    "layer", ["torch.nn.Linear(2048, 2048).cuda()", "torch.nn.Linear(2048, 2048, device='cuda')", "deepcopy(first)"]
)
def test_the_weights_of_a_model_that_never_ran_are_parameters(run, layer):
    script = f"""
        from copy import deepcopy
        first = torch.nn.Linear(2048, 2048).cuda()
        layers = torch.nn.ModuleList({layer} for _ in range(99))
    """
    memory = run(script, capacity=256 << 20).memory
    assert memory.holdings[0].holder == "parameters" and memory.by_kind["parameters"] > 200 << 20
