"""torch's own samples through `trace`: a seeded share of the ops and modules, or all under TEST_VARIATIONS=32."""

import random
import re

from tests.harness.checks import COUNT, SEED
from tests.tracing.sweep import subjects, sweep

# A pattern for a fault's text, and why a trace differs from eager there.
LIMITS = {
    r"\[bad input: accepted\] .*(cannot be negative|multinomial|probability|index \d+ is out of bounds|overflow)": (
        "only the values are wrong"
    ),
    r"\[bad input: accepted\] unsupported operation": "the inputs share memory, which their specs do not say",
    r"^(sparse\.|torch._scaled_mm)\S* \[no samples\]": "its samples are sparse, or need CUDA",
    r"^native_batch_norm \[cuda forward: wrong\] shape": "rightly: in eval mode only CUDA saves statistics",
    r"^cov \[symbolic backward: accepted\].*view of a leaf": "eager fails by accident with one observation",
    r"^linalg.lstsq.grad_oriented \[\w+ backward: raised\] UnsupportedOp": "values decide the size of the residuals",
    r"^(chunk|(unsafe_|tensor_)?split|unbind(_copy)?|\S+multi_head_attention_forward) \[.*pin\]": (
        "the number of results depends on the size"
    ),
    r"^nn.functional.(interpolate|fractional_max_pool)\S+ \[.*pin\]": "a size is scaled by a float",
    r"^(as_strided\S*|ormqr|linalg.(householder_product|vander)|\S+linear_cross_entropy\S+) \[.* backward: pin\]": (
        "torch's derivative loops over a size, or asks for a plain int"
    ),
}
IS_FULL = COUNT >= 32


def test_the_differences_are_the_known_limits():
    names = list(subjects())
    found = sweep(names, 4) if IS_FULL else sweep(random.Random(SEED).sample(names, 10 * COUNT), 2)
    faults = [str(fault) for fault in found if not fault.kind.endswith("guard")]
    unknown = [fault for fault in faults if not any(re.search(limit, fault) for limit in LIMITS)]
    assert not unknown, "\n".join(unknown[:20])
    if IS_FULL and SEED == "0":  # these samples meet every limit
        mended = [reason for limit, reason in LIMITS.items() if not any(re.search(limit, fault) for fault in faults)]
        assert not mended
