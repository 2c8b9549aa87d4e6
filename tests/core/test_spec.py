import copy
import pickle

import pytest
import torch

from meta_kernels import TensorSpec, UnsupportedOp
from symbolic import dims, eq

B, S = dims("B S")


def test_defaults():
    x = TensorSpec((B, S, 768))
    assert (x.shape, x.stride, x.storage_offset) == ((B, S, 768), (768 * S, 768, 1), 0)
    assert (x.dtype, x.device) == (torch.float32, torch.device("cpu"))
    assert TensorSpec((2,), device="cuda").device == torch.device("cuda:0")


def test_it_is_an_immutable_value():
    x = TensorSpec([B, 3], torch.float16, "cuda")
    twins = [
        TensorSpec((B, 3), torch.float16, "cuda:0", stride=(3, 1)),
        copy.deepcopy(x),
        pickle.loads(pickle.dumps(x)),
    ]
    assert {x, *twins} == {x}
    assert x != TensorSpec((B, 3), torch.float16, "cuda:1")
    with pytest.raises(AttributeError, match="immutable"):
        x.shape = (1,)


def test_from_tensor():
    tensor = torch.zeros(4, 6, dtype=torch.complex64)[1:].t().conj()
    x = TensorSpec.from_tensor(tensor)
    assert (x.shape, x.stride, x.storage_offset, x.is_conj) == ((6, 3), (1, 6), 6, True)
    images = torch.zeros(2, 3, 4, 5).to(memory_format=torch.channels_last)
    assert TensorSpec.from_tensor(images, dynamic={0: B, -2: S}).stride == (15 * S, 1, 15, 3)


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: TensorSpec((2, -1)), ValueError, "cannot be negative"),
        (lambda: TensorSpec((-S,)), ValueError, "cannot be negative"),
        (lambda: TensorSpec((2.0,)), TypeError, "float"),
        (lambda: TensorSpec((S / 2,)), TypeError, "takes ints and dimensions"),
        (lambda: TensorSpec(("S",)), TypeError, "str"),
        (lambda: TensorSpec(3), TypeError, "sequence"),
        (lambda: TensorSpec((2, 3), stride=(1,)), ValueError, "rank 1"),
        (lambda: TensorSpec((2,), "float32"), TypeError, "torch.dtype"),
        (lambda: TensorSpec((2,), device="gpu"), ValueError, "not a device"),
        (lambda: TensorSpec((2,), torch.int64, requires_grad=True), ValueError, "require grad"),
        (lambda: TensorSpec((2,), torch.qint8), UnsupportedOp, "out of scope"),
        (lambda: TensorSpec.from_tensor(torch.eye(2).to_sparse()), UnsupportedOp, "out of scope"),
        (lambda: TensorSpec.from_tensor(torch.eye(2), dynamic={2: B}), IndexError, "rank 2"),
    ],
)
def test_bad_input(make, error, words):
    with pytest.raises(error, match=words):
        make()


def test_what_people_ask_of_a_tensor():
    (B,) = dims("B")
    x = TensorSpec((B, 3), torch.float16, stride=(1, B))
    assert (x.numel(), x.nbytes) == (3 * B, 6 * B)
    assert x.is_contiguous() == eq(B, 1) and x.replace(shape=(2, B)).is_contiguous() is True
    assert x.replace(device="cuda") == TensorSpec((B, 3), torch.float16, "cuda", (1, B))
