import torch

from meta_kernels import ShapeError
from tests.harness import T, c64, call, matches_eager

STORAGE = torch.zeros(12).untyped_storage()
LAST = torch.channels_last

CALLS = [
    *[call(name, T(2, 3, dtype=c64)) for name in ("alias", "lift", "lift_fresh", "_conj", "_neg_view")],
    # A spec is tried as a view, which cannot be detached in place.
    call("detach", T(2, 3)).without("form"),
    call("detach", torch.ones(2, 3)).without("cuda"),
    call("shallow_copy_data_", T(2, 3), T(4, 5, dtype=c64)),
    call("_fw_primal", T(2, 3), 0).without("form"),  # the copy runs only in inference mode
    call("_make_dual", T(2, 3), T(2, 3), 0).gives(T(2, 3)),  # it needs a dual level
    call("_make_dual", T(2, 3), T(3), 0).gives(ShapeError),
    # A spec does not know how large its storage is.
    *[
        strided.trusting().without("symbolic")
        for strided in (
            call("as_strided", T(4, 5), [2, 3], [1, 2]),
            call("as_strided", T(4, 5), [2, 3], [0, 2], 3),
            call("as_strided", T(4, 5), [2, 3], [1]),
            call("as_strided", T(4, 5), [2], [-1], 5),
            call("as_strided", T(4, 5), [2], [1], -1),
            call("_reshape_alias", T(4, 5), [20], [1]),
        )
    ],
    *[
        call(name, T(2, 3), size).refusing("cannot be negative")
        for name in ("resize_", "resize")
        for size in ([2, 3], [4, 0, 2], [7])
    ],
    call("resize_", T(2), [2, 3, 4, 5], memory_format=LAST),
    call("resize_", T(2), [2, 3], memory_format=torch.preserve_format),
    *[
        call(name, T(2, 3), T(2, 3, 4, 5), memory_format=memory_format)
        for name in ("resize_as_", "resize_as")
        for memory_format in (None, LAST, torch.preserve_format)
    ],
    *[
        setting
        for name in ("set_", "set")
        for setting in (
            call(name, T(2, 3)),
            call(f"{name}.source_Tensor", T(2), T(3, 4)),
            call(f"{name}.source_Storage", T(2), STORAGE).without("cuda"),  # the storage stays on the CPU
            # The storage stays on the CPU here too.
            call(f"{name}.source_Storage_storage_offset", T(2), STORAGE, 1, [2, 3]).without("cuda"),
        )
    ],
    call("set_.source_Tensor_storage_offset", T(2), T(3, 4), 1, [2, 3], [1, 2]),
]
test_eager = matches_eager(CALLS)
