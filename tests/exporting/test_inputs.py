"""The kinds of argument that export takes."""

import dataclasses
from collections import OrderedDict, deque, namedtuple

import pytest
import torch
import transformers
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils import _pytree as pytree
from transformers.integrations.executorch import register_dynamic_cache_export_support

from meta_kernels import dynamic_shapes
from meta_kernels.compat.export_guards import takes_variadic_keywords
from tests.exporting.test_entry import module

Pair = namedtuple("Pair", "a b")


@dataclasses.dataclass
class Batch:
    rows: torch.Tensor
    mask: torch.Tensor | None = None


@dataclasses.dataclass(frozen=True)
class Options:
    scale: int


torch.export.register_dataclass(Batch)
pytree.register_constant(Options)


def rows(n):
    return torch.randn(n, 3)


CALLS = {
    "namedtuple": (lambda self, p: p.a + p.b, lambda n: ((Pair(rows(n), rows(n)),), {})),
    "dataclass": (lambda self, batch: batch.rows * 2, lambda n: ((Batch(rows(n)),), {})),
    "collections": (lambda self, a, b: a["z"] + b[0], lambda n: ((OrderedDict(z=rows(n)), deque([rows(n)])), {})),
    "constants": (lambda self, k, s, x, e: x * k.scale, lambda n: ((Options(2), "text", rows(n), []), {})),
    "keywords": (
        lambda self, a, b=None, *, c: (a + c, -b),
        lambda n: ((), {"c": rows(n), "b": rows(n + 1), "a": rows(n)}),
    ),
    "subclass": (lambda self, x: (x * 2).sum(0), lambda n: ((TwoTensor(rows(n), rows(n)),), {})),
    "sparse": (lambda self, s, x: (s.sum(), -x), lambda n: ((torch.eye(3).to_sparse(), rows(n)), {})),
    "variadic": (lambda self, x, **more: x + more["y"].sum(0), lambda n: ((rows(n),), {"y": rows(n)})),
    "starred": (lambda self, *xs: xs[0] + xs[1], lambda n: ((rows(n), rows(n)), {})),
}


@pytest.mark.parametrize("name", CALLS)
def test_the_answer_and_its_text_export_for_other_sizes(name):
    model, make = module(CALLS[name][0]), CALLS[name][1]
    args, kwargs = make(5)
    if name == "variadic" and not takes_variadic_keywords():
        with pytest.raises(ValueError, match=r"goes to \*\*more, as y does"):
            dynamic_shapes(model, *args, **kwargs)
        return
    shapes = dynamic_shapes(model, *args, **kwargs)
    exec(str(shapes), pasted := {"Pair": Pair, "deque": deque})
    for answer in (shapes, pasted["dynamic_shapes"]):
        exported = torch.export.export(model, args, kwargs, dynamic_shapes=answer)
        program = exported.module(check_guards=name != "variadic")  # torch's guards cannot name such a keyword
        more, named = make(8)
        torch.testing.assert_close(program(*more, **named), model(*more, **named))


def test_a_decoder_with_its_cache():
    register_dynamic_cache_export_support()
    sizes = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=1, **sizes)).eval()

    @torch.no_grad()
    def inputs(batch, past, new):
        torch.manual_seed(0)
        ids = torch.randint(50, (batch, past + new))
        cache = model(ids[:, :past]).past_key_values
        return {"input_ids": ids[:, past:].clone(), "attention_mask": torch.ones_like(ids), "cache": cache}

    example = inputs(2, 5, 3)
    shapes = dynamic_shapes(model, **example)
    assert example["cache"].get_seq_length() == 5 and "may be missing" not in str(shapes)
    program = torch.export.export(model, (), example, dynamic_shapes=shapes).module()
    for sizes in ((3, 11, 4), (1, 9, 1)):
        torch.testing.assert_close(program(**inputs(*sizes)).logits, model(**inputs(*sizes)).logits)
