"""What became of a job. It is plain data, as it leaves the process that ran the script."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from meta_kernels.report.rows import FileChange

Status = Literal["ok", "fails", "out_of_memory", "unknown"]
Stop = Literal["stop_after", "timeout", "interrupt", "other_rank", "restart"]


class Frame(NamedTuple):
    file: str
    line: int
    function: str


@dataclass(frozen=True)
class Failure:
    status: Status
    type: str
    message: str
    stack: tuple[Frame, ...] = ()  # from the outermost frame, without ours
    note: str | None = None  # why it is not held against the script, or what to do about it


class Holding(NamedTuple):
    """Memory that is alive for one reason."""

    nbytes: int
    count: int  # type: ignore[assignment]
    holder: str
    made_at: str  # the line that made most of it


class Sample(NamedTuple):
    """The memory at the end of an optimizer step, or of the lowest in a stretch of them."""

    step: int
    requested: int
    blocks: int
    peak: int  # the most that was allocated since the sample before
    reserved: int


class Note(NamedTuple):
    """Something to say of a line."""

    text: str
    file: str | None = None
    line: int | None = None


@dataclass
class Reads:
    """The lines that were running while typical values were read, each with its file."""

    values: set[tuple[str, int]] = field(default_factory=set)
    sizes: set[tuple[str, int]] = field(default_factory=set)  # where the values gave a tensor its size
    files: frozenset[str] = frozenset()  # the user's own, through which the values may flow


@dataclass
class Memory:
    """Of the fullest GPU."""

    requested: int = 0
    allocated: int = 0
    reserved: int = 0
    by_kind: dict[str, int] = field(default_factory=dict)
    phase: str = "forward"
    peak_at: Note | None = None
    growth_per_step: int = 0
    runs_out_at_step: int | None = None
    holdings: tuple[Holding, ...] = ()  # as it ran out, or else while it grew
    samples: tuple[Sample, ...] = ()


@dataclass
class Outcome:
    rank: int = 0
    failure: Failure | None = None
    finished: bool = False
    stopped_by: Stop | None = None
    optimizer_steps: int = 0
    batch: int | None = None  # the number, in its pass, of the last that a loader gave
    skipped_batches: int = 0
    memory: Memory = field(default_factory=Memory)
    assumptions: tuple[Note, ...] = ()
    math_attention: tuple[Note, ...] = ()
    waits: tuple[tuple[Note, float], ...] = ()  # each with how often in a step
    files: tuple[FileChange, ...] = ()
    ranks: tuple[int, ...] = ()  # those that ran, if there are several
    snapshot: bytes | None = None
    reads: Reads = field(default_factory=Reads)
    reserved_on: dict[str, int] = field(default_factory=dict)  # the peak on each GPU, by its name on the node

    @property
    def status(self) -> Status:
        return self.failure.status if self.failure else "ok"
