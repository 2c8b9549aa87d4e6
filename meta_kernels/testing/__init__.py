"""Shape tests that hold for all sizes, or give the sizes that break them."""

from meta_kernels.testing.annotations.entry import verify_annotations
from meta_kernels.testing.entry import assert_shapes, verify
from meta_kernels.testing.fits import assert_fits
from meta_kernels.testing.rule_checks import check_rule
from meta_kernels.testing.verdict import Verdict

__all__ = ["Verdict", "assert_fits", "assert_shapes", "check_rule", "verify", "verify_annotations"]
