from math import inf

import torch

from meta_kernels import infer
from symbolic.bounds import bounds
from tests.harness import T, call, i64, matches_eager, u8

aten = torch.ops.aten

CALLS = [
    # A dry run cannot find the largest element.
    call("bincount", T(5, dtype=i64), None, 3).without("cuda"),
    call("bincount", T(5, dtype=i64), T(5)).without("cuda"),
    call("bincount", T(0, dtype=i64), T(0), 4),
    call("histc", T(2, 3), 5, 0.0, 1.0),
    call("histc", T(0), 5),
    call("histc.out", T(3), 5, 0.0, 1.0, out=T(0, dtype=i64)),
    call("histogram.bin_ct", T(3), 5),
    call("histc", T(3), 5, 0, inf),
    call("histogram.bin_ct", T(2, 3), 5, range=[0.0, 1.0], weight=T(2, 3)),
    call("histogram.bin_ct", T(), 5),
    call("histogram.bin_ct", T(3), 5, range=[1.0, 0.0]),
    call("histogram.bins_tensor", T(2, 3), T(5), weight=T(2, 3)),
    call("histogramdd.int_bins", T(5, 2), 3),
    call("_histogramdd_bin_edges", T(5, 2), [3, 4]),
    call("_histogramdd_bin_edges", T(5, 2), [3, 4], range=[0.0, 1.0]),
    call("_histogramdd_from_bin_cts", T(6, 5, 2), [3, 4], weight=T(6, 5)),
    call("_histogramdd_from_bin_tensors", T(5, 2), [T(3), T(4)], density=True),
]
test_eager = matches_eager(CALLS)


def test_bincount_has_at_least_minlength_bins_and_no_more_than_the_dtype_can_name():
    assert bounds(infer(aten.bincount.default, T(9, dtype=u8), None, 4).shape[0]) == (4, 256)
    assert infer(aten.bincount.default, T(9, dtype=u8), None, 300).shape == (300,)
