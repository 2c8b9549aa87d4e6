from pathlib import Path

import pytest

SCRIPT = """import sys, torch
model = torch.nn.Linear(64, 64).cuda()
optimizer, kept = torch.optim.SGD(model.parameters(), 0.1), []
for x in torch.utils.data.DataLoader(torch.ones(8, 64)):
    kept.append(torch.ones(int(sys.argv[1]) << 20, dtype=torch.uint8, device="cuda"))
    model(x.cuda()).sum().backward()
    optimizer.step()
torch.save(model.state_dict(), "<model>.pt")
"""


@pytest.fixture(autouse=True)
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.py").write_text(SCRIPT)


def test_the_answer_comes_first(run):
    result = run("run", "--gpu", "L4", "--html", "page.html", "--snapshot", "memory.pickle", "train.py", 20, "--json")
    first, peak, *rest = result.out.splitlines()
    assert (result.status, first) == (0, "train.py runs to its end and fits on NVIDIA L4: 8 optimizer steps.")
    assert peak.startswith("Peak: ") and "  writes <model>.pt" in rest
    assert any(line.startswith("Memory grows by 20.00 MiB with each step, and would run out") for line in rest)
    page = Path("page.html").read_text()
    assert page.count("<polygon") == 3 and "&lt;model&gt;.pt" in page and Path("memory.pickle").stat().st_size


def test_a_stopped_run_claims_no_more(run):
    assert "so far: 2 optimizer steps.\nThen --stop-after" in run("run", "--stop-after", 2, "train.py", 1).out


def test_a_full_gpu(run):
    result = run("run", "--capacity", "1GB", "train.py", 300)
    assert result.status == 1 and "at train.py:5, after 3 optimizer steps, in batch 4." in result.out
    assert "900.00 MiB  the list `kept` (3 tensors, most from train.py:5)" in result.out


def test_json(run):
    result = run("run", "--json", "-m", "train", "many")
    answer = result.json
    assert (result.status, answer["status"], answer["finished"], answer["batch"]) == (1, "fails", False, 1)
    assert (answer["error"]["type"], answer["error"]["stack"][0]["line"]) == ("ValueError", 5)
    assert answer["memory"]["requested"] == 65 * 64 * 4


def test_largest(run):
    Path("fill.py").write_text("import sys, torch; torch.empty(int(sys.argv[1][4:]) << 28, device='cuda')")
    answer = run("run", "--json", "--capacity", "3GB", "--largest", "N", "fill.py", "--n={N}").json
    assert (answer["largest"], answer["memory"]["reserved"]) == ({"N": 3}, 3 << 30)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("", "name a script"),
        ("missing.py", "no file 'missing.py'"),
        ("-m missing.train", "no module"),
        ("--gpu Z9 train.py", "the known GPUs"),
        ("--capacity much train.py", "--capacity"),
        ("--batches 0 train.py", "positive"),
        ("--timeout nan train.py", "seconds"),
        ("--rank 1 train.py", "goes with --world-size"),
        ("--world-size 2 --rank 2 train.py", "not among"),
        ("--largest B train.py 4", "needs {B}"),
        ("--html train.py train.py", "overwrite"),
        ("--snapshot missing/file train.py", "cannot write"),
    ],
)
def test_bad_usage(run, words, complaint):
    assert complaint in run("run", *words.split()).complaint
