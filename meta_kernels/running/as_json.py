"""An outcome as JSON."""

from __future__ import annotations

from typing import Any

from meta_kernels.report.as_json import FORMAT_VERSION, dump
from meta_kernels.running.job import Job
from meta_kernels.running.largest import Search
from meta_kernels.running.outcome import Failure, Note


def document(job: Job, found: Search, name: str | None) -> str:
    outcome, memory = found.outcome, found.outcome.memory
    return dump(
        {
            "format_version": FORMAT_VERSION,
            "status": outcome.status,
            "finished": outcome.finished,
            "stopped_by": outcome.stopped_by,
            "optimizer_steps": outcome.optimizer_steps,
            "batch": outcome.batch,
            "skipped_batches": outcome.skipped_batches,
            "gpu": job.target.name,
            "rank": outcome.rank,
            "ranks": list(outcome.ranks or (0,)),
            "memory": {
                "requested": memory.requested,
                "allocated": memory.allocated,
                "reserved": memory.reserved,
                "capacity": job.capacity,
                "growth_per_step": memory.growth_per_step,
                "runs_out_at_step": memory.runs_out_at_step,
                "by_kind": memory.by_kind,
                "held_by": [
                    {"bytes": x.nbytes, "tensors": x.count, "holder": x.holder, "made_at": x.made_at or None}
                    for x in memory.holdings
                ],
            },
            "error": outcome.failure and _error(outcome.failure),
            "largest": {name: found.size} if name else {},
            "assumptions": [_note(each, "reason") for each in outcome.assumptions],
            "math_attention": [_note(each, "reason") for each in outcome.math_attention],
            "waits": [_note(each, "code") | {"per_step": rate} for each, rate in outcome.waits],
            "files": [{"path": each.path, "action": each.action} for each in outcome.files],
        }
    )


def _error(failure: Failure) -> dict[str, Any]:
    stack = [{"file": each.file, "line": each.line, "function": each.function} for each in failure.stack]
    return {"type": failure.type, "message": failure.message, "note": failure.note, "stack": stack}


def _note(note: Note, key: str) -> dict[str, Any]:
    return {key: note.text, "file": note.file, "line": note.line}
