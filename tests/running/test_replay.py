"""From its second step on, a script's layers are replayed."""

import os

import pytest

SCRIPT = """
    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.up, self.down = torch.nn.BatchNorm1d(64), torch.nn.Linear(64, 256), torch.nn.Linear(256, 64)

        def forward(self, x):
            return x + self.down(torch.nn.functional.dropout(self.up(self.norm(x)).relu()))

    model = torch.nn.Sequential(*[Layer() for _ in range(12)]).cuda()
    optimizer, kept = torch.optim.AdamW(model.parameters()), []
    for step in range(12):
        x = torch.ones(4096 << step % 2, 64, device="cuda", requires_grad=True)
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(x).square().mean()
        {}
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    from meta_kernels.device.threads import active
    print("replayed", active().blocks.counts["replayed"] > 50)
"""
PENALTY = "loss = loss + torch.autograd.grad(loss, x, create_graph=True)[0].sum()"


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("", "replayed True"),
        ("kept.append(torch.ones(1 << 26, device='cuda'))", ""),
        (PENALTY, "replayed False"),
        (f"if step == 5: {PENALTY}", "starts again"),
    ],
)
def test_the_outcome_is_that_of_the_long_way(line, said, run, capfd):
    short = run(SCRIPT.format(line), capacity=3 << 30)
    printed = capfd.readouterr().err
    assert said in printed and ("starts again" in printed) == (said == "starts again")
    long = run(SCRIPT.format(line), capacity=3 << 30, may_restart=False)
    assert short.status == ("ok" if said else "out_of_memory")
    assert (short.memory, short.failure, short.assumptions) == (long.memory, long.failure, long.assumptions)


def test_a_script_that_has_read_its_input_does_not_start_again(run, capfd):
    reading, writing = os.pipe()
    os.write(writing, b"5\n")
    saved = os.dup(0)
    try:
        os.dup2(reading, 0)
        outcome = run("\n    when = int(input())" + SCRIPT.format(f"if step == when: {PENALTY}"), capacity=3 << 30)
    finally:
        os.dup2(saved, 0)
        for each in (reading, writing, saved):
            os.close(each)
    assert outcome.status == "ok" and "replayed False" in capfd.readouterr().err


def test_a_replayed_graph_is_named_as_a_holder(run):
    script = SCRIPT.format("kept.append(model(x).sum() if step > 1 else None)").replace("range(12):\n", "range(99):\n")
    short, long = (run(script, capacity=6 << 30, may_restart=each).memory.holdings for each in (True, False))
    assert short == long and "`kept`" in short[0].holder


def test_checkpoints_are_replayed(run, capfd):
    script = """
    from functools import reduce
    from torch.utils.checkpoint import checkpoint
    def checkpointed(x):
        return reduce(lambda x, layer: checkpoint(layer, x, use_reentrant=False), model, x)
    """ + SCRIPT.format("").replace("model(x)", "checkpointed(x)").replace("BatchNorm1d", "LayerNorm")
    short = run(script)
    assert "replayed True" in capfd.readouterr().err
    assert short.status == "ok" and short.memory == run(script, may_restart=False).memory
