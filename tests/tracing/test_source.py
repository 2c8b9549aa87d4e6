"""Each program is written to a file, since pytest would rewrite an `assert` here."""

import weakref

import pytest

from meta_kernels import trace
from meta_kernels.testing import verify
from symbolic import dims
from tests.harness import T

B, S = dims("B S")
PRELUDE = """
import contextlib, io, logging, pprint, sys, warnings, torch
log, table = logging.getLogger("quiet"), {}
def say(*parts, end=""): print(*parts, end=end)
def check(text): table[text] = 1
def describe(x): return f"{x.shape}"
class Reporter:
    def note(self, text): log.debug("%s", text)
    def scope(self): return torch.no_grad()
reporter, no_grad = Reporter(), torch.no_grad()
@contextlib.contextmanager
def skipping():
    try: yield
    except IndexError: pass
@contextlib.contextmanager
def timing():
    try: yield
    finally: pass
class Quiet:
    def __enter__(self): pass
    def __exit__(self, *error): return True
class Loud(Quiet):
    def __exit__(self, *error): return False
class Rows:
    def __init__(self, x): self.x = x
    def __getitem__(self, at): return self.x[:, 4 + at]
    @property
    def even(self):
        if self.x.shape[1] % 2: raise AttributeError
"""


@pytest.fixture
def program(tmp_path):
    def make(body, has_source=True):
        lines = "".join(f"    {line}\n" for line in ["b, s = x.shape", *body.splitlines(), "return x"])
        source, file, namespace = f"{PRELUDE}def fn(x):\n{lines}", tmp_path / "model.py", {"__name__": "model"}
        if has_source:
            file.write_text(source)
        exec(compile(source, str(file), "exec"), namespace)
        return namespace["fn"]

    return make


def conditions(report):
    return [str(c) for c in report.requirements], [str(c) for c in report.guards]


@pytest.mark.parametrize(
    "body",
    [
        "print(f'length {s}', flush=True)",
        "print(x.shape, file=sys.stderr)",
        "print('%s of %s' % (b, s))",
        "print(('{}'\n    .format(s)))",
        "print(', '.join(str(n) for n in x.shape), [f'{n}' for n in x.shape])",
        "print(describe(x))",
        "text = f'{b}'\ntext += f' {s:4}'\nlog.warning(text)",
        "logging.debug(f'{s}')",
        "shout = print\nshout(f'{s}')",
        "say('length', f'{s}', end=f'{b}')",
        "reporter.note(f'{s}')",
        "sys.stdout.write(f'{s}')",
        "pprint.pprint(x.shape)",
        "torch._assert(s > 0, f'{s}')",
        "if len(x) > 0 and len(x): pass",
    ],
)
def test_text_for_people_pins_no_size(program, body):
    fn = program(body)
    for _ in range(10):  # Python specialises a warm function's instructions
        assert not trace(fn, T(B, S)).guards


@pytest.mark.parametrize(
    "body",
    [
        "check(f'{s}')",
        "print = check\nprint(f'{s}')",
        "print(table.get(f'{s}'))",
        "print(s, file=io.StringIO())",
        "with contextlib.redirect_stdout(io.StringIO()): print(s)",
        "text = f'{s}'\nprint(text)\ncheck(text)",
        "global kept\nkept = f'{s}'",
        "check(pprint.saferepr(f'{s}'))",
        "len = lambda n: range(n).stop\nif len(s) > 0: pass",
    ],
)
def test_other_text_pins_its_size(program, body):
    assert conditions(trace(program(body), T(B, S), hints={"S": 7})) == ([], ["S == 7"])


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize(
    "body",
    [
        "try: x[:, 4]\nexcept (KeyError, IndexError): pass",
        "try: x[:, 4]\nexcept IndexError:\n    if b is None: raise",
        "try:\n    try: x[:, 4]\n    except IndexError: raise KeyError\nexcept KeyError: pass",
        "kinds = IndexError\ntry: x[:, 4]\nexcept kinds: pass",
        "for _ in [0]:\n    try: x[:, 4]\n    finally: continue",
        "with contextlib.suppress(IndexError): x[:, 4]",
        "with skipping(): x[:, 4]",
        "manager = skipping()\nwith torch.no_grad(), manager: x[:, 4]",
        "skipping()(lambda: x[:, 4])()",
        "with Quiet(): x[:, 4]",
        "with [Quiet()][0]: x[:, 4]",
        "next(iter(Rows(x)), None)",
    ],
)
def test_an_error_that_is_caught_is_a_guard(program, body):
    assert conditions(trace(program(body), T(B, S))) == ([], ["S >= 5"])


@pytest.mark.parametrize(
    "body",
    [
        "try: x[:, 4]\nexcept KeyError: pass",
        "try: x[:, 4]\nexcept Exception as error: raise ValueError from error",
        "try: pass\nexcept IndexError: pass\nelse: x[:, 4]",
        "try: x[:, 4]\nfinally: pass",
        "with torch.no_grad(): assert s > 4",
        "if bool(s < 5): raise ValueError",
        "def is_long(n): return bool(n > 4)\nif not is_long(s): raise ValueError",
        "with contextlib.suppress(KeyError), timing(), Loud(), no_grad, reporter.scope(), io.StringIO(): x[:, 4]",
        "with torch.no_grad() if b is None else contextlib.nullcontext(): [x[:, 4] for _ in [0]]",
        "if s < 5:\n    text = 'short' if b is None else [n for n in range(2)]\n    raise ValueError(text)",
    ],
)
def test_an_error_that_leaves_the_program_is_a_requirement(program, body):
    assert conditions(trace(program(body), T(B, S))) == (["S >= 5"], [])


@pytest.mark.parametrize(
    "body", ["hasattr(Rows(x), 'even')", "if s % 2:\n    try: raise KeyError\n    except KeyError: pass"]
)
def test_a_raise_that_is_caught_is_a_guard(program, body):
    assert conditions(trace(program(body), T(B, S), hints={"S": 4})) == ([], ["S % 2 == 0"])


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("assert s < 9, f'{s}'", (["S <= 8"], [])),
        ("with torch.no_grad(): assert s < 9", ([], ["S <= 8"])),
        ("print(f'{b}')", ([], ["B == 3"])),
    ],
)
def test_code_without_source_is_guarded(program, body, expected):
    assert conditions(trace(program(body, has_source=False), T(B, S), hints={"B": 3})) == expected


def test_a_file_that_has_changed_is_not_believed(program):
    fn = program("check(f'{s}')")
    program("\nprint(f'{s}')")
    assert trace(fn, T(B, S)).guards


def test_an_assertion_that_pytest_has_rewritten():
    def fn(x):
        assert x.shape[1] <= 512, f"{x.shape}"

    assert conditions(trace(fn, T(B, S))) == (["S <= 512"], [])
    verdict = verify(fn, T(B, S))
    assert (verdict.counterexample, str(verdict.works_if)) == ({"B": 1, "S": 513}, "S <= 512")


def test_reading_a_frame_keeps_no_tensor_alive():
    def fn(x):
        y = x * 2
        print(y.shape)
        alive = weakref.ref(y)
        del y
        return alive() is None

    assert trace(fn, T(B, S)).outputs
