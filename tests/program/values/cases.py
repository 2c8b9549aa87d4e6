"""Indices that are computed from x, which is float32[B, S, 4], and from ids, which is int64[B, S]."""

import math

import torch
import torch.nn.functional as F
from torch import arange

POSITIONS = arange(512).expand(1, -1)
SHUFFLED = torch.tensor([3, 1, 0, 7, 2, 2, 5, 6, 4, 1, 9, 0] * 30)


def written(index, key, value):
    index[key] = value
    return index


def added_in_place(index, key, value):
    index[key] += value
    return index


def filled_by_parts(s):
    index = torch.empty(2 * s, dtype=torch.long)
    index[0::2] = arange(s)
    index[1::2] = arange(s) + 1
    return index


def buckets(s, count):
    """As in T5."""
    distance = -torch.min(arange(s)[None] - arange(s)[:, None], torch.zeros(s, s, dtype=torch.long))
    far = 4 + (torch.log(distance.float() / 4) / math.log(16 / 4) * (count - 4)).long()
    return torch.where(distance < 4, distance, torch.min(far, torch.full_like(far, count - 1)))


# Each is tried on a table of 8 rows. For these, the requirements are exactly eager's, and nothing is assumed.
OF_SIZES = {
    "slice of a range": lambda b, s: arange(512)[:s],
    "slice of a buffer": lambda b, s: POSITIONS[:, 2 : s + 2],
    "end of a range": lambda b, s: arange(s)[-3:],
    "start of a range": lambda b, s: arange(s)[:8],
    "every other": lambda b, s: arange(s)[::2],
    "row": lambda b, s: arange(b * s).view(b, s)[0],
    "column": lambda b, s: arange(b * s).view(b, s)[:, 0],
    "flattened sum": lambda b, s: (arange(b)[:, None] + arange(s)).flatten(),
    "narrowed": lambda b, s: arange(s + 3).narrow(0, 2, s),
    "second part": lambda b, s: arange(2 * s).split([s, s])[1],
    "first chunk": lambda b, s: arange(2 * s).view(2, s).unbind()[0],
    "windows": lambda b, s: arange(s + 2).unfold(0, 3, 1),
    "diagonal": lambda b, s: (arange(s)[:, None] - arange(s) + 7).diagonal(),
    "flipped": lambda b, s: arange(s).flip(0)[:1],
    "rolled": lambda b, s: arange(s).roll(1)[1:],
    "repeated": lambda b, s: arange(s).repeat(b),
    "interleaved": lambda b, s: arange(s).repeat_interleave(2),
    "joined": lambda b, s: torch.cat([arange(b), arange(s) + 1]),
    "joined with a constant": lambda b, s: torch.cat([torch.tensor([0]), arange(1, s + 1)]),
    "stacked": lambda b, s: torch.stack([arange(s), arange(s) * 2]),
    "padded": lambda b, s: F.pad(arange(s), (1, 0), value=7),
    "padded past": lambda b, s: F.pad(arange(3), (0, 1), value=8)[:s],
    "triangle": lambda b, s: (arange(s)[:, None] - arange(s)).tril(),
    "grid": lambda b, s: sum(torch.meshgrid(arange(b), arange(s), indexing="ij")),
    "outer": lambda b, s: torch.outer(arange(b), arange(s)),
    "list": lambda b, s: torch.tensor([0, s, b]),
    "nested list": lambda b, s: torch.tensor([[0, s - 1], [b, 1]])[0],
    "distances": lambda b, s: (arange(s)[:, None] - arange(s)).abs(),
    "centred": lambda b, s: (arange(s) - 3).abs(),
    "clamped distances": lambda b, s: (arange(s)[:, None] - arange(s)).clamp(-3, 4) + 3,
    "clamped too little": lambda b, s: (arange(s)[:, None] - arange(s)).clamp(-4, 4) + 4,
    "difference of equals": lambda b, s: arange(s) - arange(s),
    "squares": lambda b, s: arange(s) ** 2,
    "least": lambda b, s: torch.minimum(arange(s), torch.tensor(7)),
    "wrapped": lambda b, s: arange(s) % 8,
    "wrapped late": lambda b, s: arange(s) % 10,
    "wrapped with an offset": lambda b, s: (arange(s) + 3) % 12,
    "wrapped by a size": lambda b, s: arange(b * s) % s,
    "rounded down": lambda b, s: arange(s) - arange(s) % 4,
    "row of a flat place": lambda b, s: arange(b * s) // s,
    "low bits": lambda b, s: arange(s) & 7,
    "shifted": lambda b, s: arange(s) >> 1,
    "where": lambda b, s: torch.where(arange(s) < 8, arange(s), 0),
    "where, one late": lambda b, s: torch.where(arange(s) <= 8, arange(s), 0),
    "masked": lambda b, s: arange(s).masked_fill(arange(s) > 7, 7),
    "masked by subscript": lambda b, s: written(arange(s), arange(s) > 7, 0),
    "filtered": lambda b, s: arange(s)[arange(s) < 8],
    "times a mask": lambda b, s: arange(s) * (arange(s) < 6),
    "counted": lambda b, s: torch.ones(b, s).cumsum(1).long() - 1,
    "counted and wrapped": lambda b, s: torch.ones(b, s).cumsum(1).long() % 8,
    "triangular numbers": lambda b, s: arange(s).cumsum(0),
    "length": lambda b, s: torch.ones(b, s, dtype=torch.long).sum(1),
    "last": lambda b, s: arange(s).max()[None],
    "greatest of each row": lambda b, s: (arange(b)[:, None] + arange(s)).amax(1),
    "halves": lambda b, s: (arange(s) * 0.5).long(),
    "float range": lambda b, s: arange(s, dtype=torch.float32).floor().long(),
    "evenly spaced": lambda b, s: torch.linspace(0, s - 1, 4).long(),
    "evenly spaced in the table": lambda b, s: torch.linspace(0, 7, s).long(),
    "evenly spaced past the table": lambda b, s: torch.linspace(0, 8, s).long(),
    "thirds": lambda b, s: (arange(s) / 3).long(),
    "bytes": lambda b, s: (arange(s) + 250).to(torch.uint8).long() // 32,
    "gathered": lambda b, s: arange(s + 1).gather(0, arange(s) + 1),
    "subscripted": lambda b, s: arange(512)[arange(s) % 512],
    "one element written": lambda b, s: written(torch.zeros(4, dtype=torch.long), 1, s),
    "tail overwritten": lambda b, s: written(arange(s), slice(8, None), 7),
    "tail overwritten late": lambda b, s: written(arange(s), slice(9, None), 7),
    "added to in part": lambda b, s: added_in_place(arange(s), slice(1, None), 2),
    "filled by parts": lambda b, s: filled_by_parts(s),
    "filled": lambda b, s: torch.empty(3, dtype=torch.long).fill_(s),
    "differences": lambda b, s: torch.diff(arange(s + 1) * 2),
    "buckets": lambda b, s: buckets(s, 8),
    "bucketized": lambda b, s: torch.bucketize(arange(s), torch.tensor([1, 2, 3, 4, 5, 6, 7, 12])),
    "permutation": lambda b, s: torch.randperm(s),
    "one-hot places": lambda b, s: F.one_hot(arange(s) % 2, 2) * 7,
}
# No formula is found for these, so they are run at the sizes in doubt, which may pin a size.
RUN_FOR_REAL = {
    "shuffled buffer": lambda b, s: SHUFFLED[:s],
    "sorted": lambda b, s: arange(s).flip(0).sort().values,
    "order": lambda b, s: arange(s).flip(0).argsort(),
    "roots": lambda b, s: arange(4 * s).sqrt().long(),
    "too many buckets": lambda b, s: buckets(s, 10),
    "lower triangle": lambda b, s: torch.tril_indices(s, s)[0],
    "true places": lambda b, s: torch.ones(s).nonzero(),
    "distinct": lambda b, s: arange(s).unique(),
    "product": lambda b, s: torch.full((s,), 2).cumprod(0),
    "counts of odd places": lambda b, s: (arange(s) % 2).cumsum(0),
}
# Ordinary data fails at just the sizes that the requirements rule out.
OF_DATA = {
    "order": lambda x, ids: x[..., 0].argsort(1),
    "sorted places": lambda x, ids: x.flatten().sort().indices // 4,
    "real tokens": lambda x, ids: ids.ne(1).long().cumsum(1) * ids.ne(1),
    "real tokens, clamped": lambda x, ids: (ids.ne(0).cumsum(1) - 1).clamp(0, 7),
    "real tokens before padding": lambda x, ids: F.pad(ids, (0, 5), value=1).ne(1).cumsum(1),
    "places of positive elements": lambda x, ids: (x[0, :, 0] > 0).nonzero(),
    "tokens as a mask": lambda x, ids: ids.bool().cumsum(1),
    "inverse order": lambda x, ids: torch.zeros_like(ids[0]).scatter(0, x[0, :, 0].argsort(), arange(x.shape[1])),
    "order of a mask": lambda x, ids: ids.ne(0).argsort(1),
    "best of the first": lambda x, ids: x[..., 0].masked_fill(arange(x.shape[1]) > 7, -math.inf).argmax(1),
    "lengths": lambda x, ids: (ids != 0).sum(1),
    "lengths by order": lambda x, ids: (ids > 0).sum(1),
    "positive elements": lambda x, ids: (x[..., 0] > 0).sum(1),
    "running count": lambda x, ids: (x[..., 0] < 0).cumsum(1),
    "sign": lambda x, ids: (x > 0).long() * 7,
    "clamped floats": lambda x, ids: (x * 100).clamp(0, 7).long(),
    "wrapped tokens": lambda x, ids: ids % 8,
    "largest of four": lambda x, ids: x.argmax(-1) * 2,
    "positions or padding": lambda x, ids: torch.where(ids == 0, 0, arange(x.shape[1])),
    "filtered order": lambda x, ids: (order := x[0, :, 0].argsort())[order < 8],
    "masked positions": lambda x, ids: arange(x.shape[1]).masked_fill(x[0, :, 0] > 0, 0),
}
