"""Programs at the edges of what cuDNN, cuBLAS, cuFFT and cuSOLVER take. Only a GPU can answer most of them."""

from functools import partial

import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pack_padded_sequence

from tests.cuda.programs.edges import (
    BF16,
    CUDNN,
    F16,
    F64,
    FLASH,
    GRID,
    add,
    attend,
    back,
    both,
    eyes,
    h,
    of_eyes,
    penalty,
    z,
)

by_cudnn = partial(attend, CUDNN)


def window(*shape, start=0, spare=0):
    """Rows that are cut out of wider ones."""
    return h(*shape[:-1], shape[-1] + spare)[..., start : start + shape[-1]]


both("cudnn_attention_batch", by_cudnn, lambda n: h(n, 2, 4, 8), (*GRID, 2**20))
both("cudnn_attention_heads", by_cudnn, lambda n: h(1, n, 4, 8), (*GRID, 2**20))
both("cudnn_attention_rows", by_cudnn, lambda n: h(n, 256, 4, 8), (255, 256, 1024))
both(
    "cudnn_attention_queries", lambda q: by_cudnn(q, h(1, 1, 4, 8)), lambda n: h(1, 1, n, 8), (2**20, 2**23, 2**24 + 1)
)
both("cudnn_attention_keys", lambda k: by_cudnn(h(1, 1, 4, 8), k), lambda n: h(1, 1, n, 8), (2**20, 2**23, 2**24 + 1))
both("cudnn_attention_width", by_cudnn, lambda n: h(2, 2, 16, n), (128, 136, 192, 256))
both("cudnn_attention_no_batch", by_cudnn, lambda n: h(n, 2, 16, 8), (0,))
for label, kernel in (("cudnn", by_cudnn), ("flash", partial(attend, FLASH))):
    both(f"risky_{label}_attention_offset", kernel, lambda n: window(2, 2, 8, 16, start=n, spare=16), (1, 4, 8))
    both(f"risky_{label}_attention_row_stride", kernel, lambda n: window(2, 2, 8, 16, spare=n), (1, 4, 8))
    add(
        f"risky_{label}_attention_value_offset",
        lambda n, f=kernel: f(h(2, 2, 8, 16), None, window(2, 2, 8, 16, start=n, spare=16)),
        (1, 8),
    )
for at in range(3):
    for dim in range(3):

        def expanded(at=at, dim=dim):
            operands = [h(2, 2, 8, 16) for _ in range(3)]
            operands[at] = operands[at].narrow(dim, 0, 1).expand(2, 2, 8, 16)
            return by_cudnn(*operands), back(by_cudnn, *operands)

        add(f"cudnn_attention_expanded_{'qkv'[at]}{dim}", expanded)
add(
    "risky_cudnn_attention_mask_offset",
    lambda n: by_cudnn(h(2, 2, 8, 16), attn_mask=window(2, 2, 8, 8, start=n, spare=8)),
    (1, 8),
)
add("cudnn_attention_longer_value", lambda: by_cudnn(h(2, 2, 8, 16), None, h(2, 2, 9, 16)))
add("cudnn_attention_all_dropped", lambda: by_cudnn(h(2, 2, 8, 16), dropout_p=1.0))
add("cudnn_attention_gradient_penalty", lambda: penalty(by_cudnn, h(2, 2, 8, 16)))
add("cudnn_attention_cpu_mask", lambda: by_cudnn(h(2, 2, 8, 16), attn_mask=torch.zeros(8, 8, dtype=F16)))
add(
    "cudnn_attention_op",
    lambda n: torch.ops.aten._scaled_dot_product_cudnn_attention(*[h(2, 2, 8, 16)] * 3, None, bool(n)),
    (0, 1),
)


def lstm(x, *state, **options):
    return torch.nn.LSTM(2, 2, device="cuda", dtype=x.dtype, **options)(x, *state)[0]


both("lstm_many_sequences", lstm, lambda n: z(2, n, 2), (2**20, 2**24 + 1))
both("lstm_no_sequences", partial(lstm, batch_first=True), lambda n: z(n, 3, 2), (0,))
add("lstm_batch_first_steps", lambda n: lstm(z(1, n, 2), batch_first=True), GRID)
add("lstm_half_steps", lambda n: lstm(h(n, 1, 2)), GRID[1:])
add(
    "lstm_packed_steps",
    lambda n: torch.nn.LSTM(2, 2, device="cuda")(pack_padded_sequence(z(n, 1, 2), [n]))[0].data,
    GRID,
)
add("lstm_unbatched", lambda: back(lstm, z(3, 2)))
add("lstm_state_bwd", lambda: back(lambda *state: lstm(z(3, 4, 2), state), z(1, 4, 2), z(1, 4, 2)))
add("lstm_state_of_another_dtype", lambda: lstm(z(3, 4, 2), (h(1, 4, 2), h(1, 4, 2))))
add("lstm_vmap", lambda: torch.vmap(torch.nn.LSTM(2, 2, device="cuda"))(z(5, 3, 4, 2))[0])
add("lstm_rnn_steps", lambda n: torch.nn.RNN(2, 2, device="cuda")(z(n, 1, 2))[0], GRID[1:])


for name in ("svdvals", "eigvalsh", "lu_factor", "pinv", "matrix_exp"):
    add(f"linalg_{name}_batch", partial(of_eyes, name), GRID[1:])
for name in ("inv", "cholesky", "eigh", "det"):
    add(f"linalg_{name}_many", partial(of_eyes, name), (2**21 + 1,))
add("linalg_solve_batch", lambda n: torch.linalg.solve(eyes(n), z(n, 2, 3)), (65536, 2**21 + 1))
add(
    "linalg_triangular_batch",
    lambda n: torch.linalg.solve_triangular(eyes(n), z(n, 2, 3), upper=True),
    (65536, 2**21 + 1),
)
add(
    "linalg_triangular_columns",
    lambda n: torch.linalg.solve_triangular(eyes(9), z(9, 2, n), upper=True),
    (2**19, 2**21),
)
add("linalg_cholesky_inverse_batch", lambda n: torch.cholesky_inverse(eyes(n)), GRID[1:])
for dtype in (F16, BF16, F64):
    add(
        f"cublas_bmm_{str(dtype)[6:]}_batch", lambda n, d=dtype: z(n, 2, 2, dtype=d) @ z(n, 2, 2, dtype=d), (2**24 + 1,)
    )
for dtype in (F16, torch.float32):
    add(
        f"cublas_linear_{str(dtype)[6:]}_rows",
        lambda n, d=dtype: F.linear(z(n, 8, dtype=d), z(8, 8, dtype=d), z(8, dtype=d)),
        (2**21 + 1, 2**26 + 1),
    )
add("cufft_batch", lambda n: torch.fft.rfft(z(n, 4)), (65536, 2**26 + 1))
add("cufft_length", lambda n: torch.fft.rfft(z(n)), (2**27 + 1, 2**29))
for last in (False, True):
    both(
        f"cudnn_conv2d_last{int(last)}_batch",
        lambda x: F.conv2d(x, h(4, 4, 3, 3)),
        lambda n, c=last: h(n, 4, 3, 3, last=c),
        (2**21 + 1,),
    )
    both(
        f"cudnn_depthwise_last{int(last)}_channels",
        lambda x: F.conv2d(x, h(x.shape[1], 1, 3, 3), groups=x.shape[1]),
        lambda n, c=last: h(2, n, 3, 3, last=c),
        (65536,),
    )
    both(
        f"cudnn_batch_norm_last{int(last)}_channels",
        lambda x: F.batch_norm(x, None, None, z(x.shape[1]), z(x.shape[1]), True),
        lambda n, c=last: z(2, n, 2, 2, last=c),
        (65536, 2**21 + 1),
    )
both("cudnn_conv1d_length", lambda x: F.conv1d(x, z(2, 2, 3)), lambda n: z(1, 2, n), (2**26 + 1,))
both(
    "cudnn_grid_sample_points",
    lambda x: F.grid_sample(x, z(1, x.shape[2], 1, 2), align_corners=True),
    lambda n: z(1, 1, n, 1),
    (65536, 2**21 + 1),
)
both(
    "cudnn_grid_sample_batch",
    lambda x: F.grid_sample(x, z(x.shape[0], 2, 2, 2), align_corners=True),
    lambda n: z(n, 2, 2, 2),
    (2**21 + 1,),
)
