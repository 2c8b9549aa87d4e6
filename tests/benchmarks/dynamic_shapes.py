"""For each model family: whether export takes what `dynamic_shapes` returns, and whether it takes `Dim.DYNAMIC`.

Usage: python -m tests.benchmarks.dynamic_shapes [FAMILY ...]
"""

import logging
import sys
import time
import warnings

from meta_kernels import dynamic_shapes
from tests.exporting.families import example
from tests.exporting.sizes import check_ends, exports_with_all_dynamic
from tests.models import FAMILIES


def main(names):
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    right = blind = 0
    for name in names:
        model, inputs = example(name)
        start = time.process_time()
        shapes = dynamic_shapes(model, **inputs)
        spent, outcome = time.process_time() - start, "equals eager"
        try:
            check_ends(model, inputs, shapes)
            right += 1
        except Exception as error:
            outcome = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        works = exports_with_all_dynamic(model, inputs)
        blind += works
        entries = [entry for axes in shapes.values() for entry in (axes or {}).values()]
        ranges = ", ".join(dict.fromkeys(f"{entry.min}..{entry.max}".removesuffix("int_oo") for entry in entries))
        print(f"{name:13} {spent:4.1f} s  {len(entries)} axes ({ranges})  {outcome}; Dim.DYNAMIC: {works}", flush=True)
    print(f"dynamic_shapes: {right} of {len(names)}; Dim.DYNAMIC everywhere: {blind} of {len(names)}")


if __name__ == "__main__":
    main(sys.argv[1:] or list(FAMILIES))
