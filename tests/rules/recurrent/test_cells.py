from tests.harness import T, call, matches_eager


def G(*shape):
    return T(*shape, device="cuda")


STATE = G(2, 5)

CALLS = [
    call("_thnn_fused_lstm_cell", T(2, 20), T(2, 20), T(2, 5)),
    call("_thnn_fused_lstm_cell", G(2, 20), G(2, 20), STATE, G(20), G(20)),
    call("_thnn_fused_gru_cell", G(2, 15), G(2, 15), STATE),
    call("_thnn_fused_gru_cell", G(2, 15), G(2, 15), STATE, G(15), G(15)),
    call("_thnn_fused_lstm_cell_backward_impl", STATE, None, STATE, STATE, G(2, 20), True),
    call("_thnn_fused_lstm_cell_backward_impl", None, None, STATE, STATE, G(2, 20), True),
    call("_thnn_fused_gru_cell_backward", STATE, G(2, 25), True),
]
test_eager = matches_eager(CALLS)
