"""`has_rule` alone proves nothing, so every rule must be run by a test, and every dense overload must have one."""

from pathlib import Path

import pytest
import torch
import torchgen
import yaml

from meta_kernels import has_rule
from meta_kernels.core.registry import RULES, find_op, op_name
from meta_kernels.core.target import SINCE_2_14
from tests.harness import catalogue, variations

DENSE_KEYS = {"CPU", "CUDA", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional"}
OUT_OF_SCOPE = (
    "sparse",
    "nested",
    "quantize_per",
    "quantized",
    "dequantize",
    "dyn_quant",
    "mkldnn",
    "miopen",
    "mps",
    "_test_",
    "jagged",
    "spdiags",
)

ONLY_IN_2_13 = {"cholesky"}
NEW_IN_2_14 = {"_philox_key_fold_in.Tensor", "linalg_matrix_sqrth", "linalg_polar", "shallow_copy_data_"}

pytestmark = pytest.mark.skipif(torch.__version__ < "2.13", reason="earlier releases have other overloads")


def test_every_rule_names_an_op():
    unknown = {name[6:] for name in RULES if name.startswith("aten::") and find_op(name) is None}
    assert unknown == (ONLY_IN_2_13 if SINCE_2_14 else NEW_IN_2_14)


def test_every_rule_is_run():
    called = set()
    for call in (call for module in catalogue.module_names() for call in catalogue.calls_of(module)):
        called.add(op_name(call.name))
        if "form" in call.varies and call.op is not None:
            called.update(op.name() for op in variations.variants_of(call.op))
    assert [name for name in RULES if name.startswith("aten::") and name not in called] == []


def test_every_dense_overload_has_a_rule():
    schemas = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    missing = []
    for entry in yaml.load(schemas.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        name = entry["func"].partition("(")[0]
        keys = {key.strip() for group in entry.get("dispatch", ()) for key in group.split(",")}
        is_dense = keys & DENSE_KEYS or "structured_delegate" in entry or "ufunc_inner_loop" in entry
        if (
            is_dense
            and not any(word in name.lower().replace("fake_quantize", "") for word in OUT_OF_SCOPE)
            and not has_rule(find_op(name))
        ):
            missing.append(name)
    assert missing == []
