"""Random programs with tests of values, each with a bug that needs some of them to go a certain way together.

Test `i` reads `c[i]`, so eager can be run down every path.
"""

import itertools
import linecache
import random
import types
from collections import Counter

import torch

from meta_kernels import TensorSpec
from meta_kernels.testing import verify

HEAD = """\
def bump(box): box.count += 1
def twice(x): return x * 2
def grow(x, step=1): x += step
def program(x, c, ids):
    first, y, n, flag, items, box = x, x + 1, 0, False, [], types.SimpleNamespace(count=0)
    z, index, w = torch.zeros(2), ids.clamp(0, 0), torch.ones(3, 3, requires_grad=True)
    z0, turns, held, known = z, iter(range(99)), [], c[0] > 0"""

# What the sides of one program's tests do, and what then shows it. `{}` is a value that only some paths give.
THEMES = [
    (["n += 1", "n = n * 2", "n -= 1", "n = n"], ["assert n != {}: n"]),
    (["flag = not flag", "flag = flag", "n = n + flag"], ["assert (flag, n) != {}: (flag, n)"]),
    (["items.append(x)", "items += [1]", "other = items; other += [1]"], ["assert len(items) != {}: len(items)"]),
    (["box.count += 1", "bump(box)", "box.count = box.count * 2"], ["assert box.count != {}: box.count"]),
    (["next(turns)", "next(turns); next(turns)"], ["assert next(turns) != {}: next(turns)"]),
    (["x = x[1:]", "x = torch.cat([x, x])", "x = x.T"], ["assert tuple(x.shape) != {}: tuple(x.shape)"]),
    (["x = x.double()", "x = x.float()", "y = y.to(x.dtype)"], ["x @ y"]),
    (["x = x.T", "x = x.contiguous()", "x = x.T.contiguous().T"], ["x.view(-1)"]),
    (["z = z + 1", "z = z - 1", "z = twice(z)"], ["if z[0] == {}: z.view(7): z[0].item()", "y[z.long() * 2]"]),
    (["z += 1", "z.sub_(1)", "z[0] = 2", "grow(z)", "v = z[:1]; v += 1"], ["if z0[0] == {}: z.view(7): z0[0].item()"]),
    (["index = index + 1", "index = index - 1", "index += 1"], ["y[index * 2]", "y[index + 1]"]),
    (["x = x.clone()", "y = x", "x = y", "y = y * 1"], ["x.add_(y.T)", "if c[3] > 0:\n        x.add_(y.T)"]),
    (["x = x.clone()", "y = x", "x = y", "y = y * 1"], ["assert x is not y", "assert len({{x, y}}) > 1"]),
    (["z = z.clone()", "z = z0", "z0 = z0 * 1"], ["z.fill_(1)\n    if z0[0] == 1: z.view(7)"]),
    (
        ["x = x * 1", "x = first", "y = x"],
        ["x.tag = 1\n    assert not hasattr(y, 'tag')", "y.requires_grad_(); x += 1"],
    ),
    (["x = x * w", "x = x.detach()", "y = y + x"], ["y.sum().backward()", "y.requires_grad_(False)"]),
    (["y = y * x", "y = y * w", "y = y + x"], ["x += 1; (y * w).sum().backward()"]),
    (["x = x * 2", "y = y + 1"], ["if known and c[1] <= 0 and c[2] > 0: x.view(7)"]),
]
HARMLESS = ["x = x.nan_to_num()", "limit = x.max() - 1; y = y.clamp(max=1)", "x = twice(x)", "pass"]
BETWEEN = ["x = x.tanh()", "y = y - 1", "held.append(x)", "x = x * w", "z = z * 1"]
TESTS = ["c[{0}] > 0", "c[{0}].item() < 0", "not c[{0}] > 0", "c[{0}] > 0 and c[{1}] < 0", "known or c[{0}] > 0"]
COUNT = 4


def _compiled(lines, name):
    source = "\n    ".join([HEAD, *lines]) + "\n"
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    exec(compile(source, name, "exec"), names := {"torch": torch, "types": types})
    return names["program"]


def _in_eager(program):
    """What each path gives, or None where it fails."""
    for signs in itertools.product([-1.0, 1.0], repeat=COUNT):
        try:
            yield program(torch.rand(3, 3), torch.tensor(signs), torch.zeros(2, dtype=torch.int64))
        except (AssertionError, IndexError, RuntimeError):
            yield None


def _draw(theme, rng, name):
    sides, traps = THEMES[theme]
    lines = []
    for at in range(COUNT):
        side, other = (rng.choice(sides if rng.random() < 0.75 else HARMLESS) for _ in range(2))
        test = rng.choices(TESTS, [6, 1, 1, 1, 1])[0].format(at, rng.randrange(COUNT))
        lines += [f"if {test}:", f"    {side}", *(["else:", f"    {other}"] if rng.random() < 0.4 else [])]
        lines += rng.sample(BETWEEN, rng.random() < 0.25)
    trap = rng.choice(traps)
    if "{}" in trap:
        trap, _, shown = trap.rpartition(": ")
        counts = Counter(_in_eager(_compiled([*lines, f"return {shown}"], f"{name}_shown.py")))
        trap = trap.replace("{}", repr(min(counts, key=counts.get) if len(counts) > 1 else -99))
    lines += [trap.format(), "return 0"]
    return lines, _compiled(lines, f"{name}.py")


def draw(seed):
    """Lines, their program, and on how many paths it fails. It works where all of `c` has one sign."""
    rng = random.Random(seed)
    for attempt in itertools.count():
        lines, program = _draw(seed % len(THEMES), rng, f"forking_{seed}_{attempt}")
        results = list(_in_eager(program))
        if results[0] == results[-1] == 0 and (None in results or attempt > 20):
            return lines, program, results.count(None)


def check(seed, max_paths=256):
    """The verdict, and on how many paths eager fails."""
    _, program, failures = draw(seed)
    inputs = TensorSpec((3, 3)), TensorSpec((COUNT,)), TensorSpec((2,), torch.int64)
    return verify(program, *inputs, max_paths=max_paths), failures
