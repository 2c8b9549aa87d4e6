from tests.harness import T, call, matches_eager

V, G = T(2, 3, 4), T(2, 1, 1)

CALLS = [
    call("_weight_norm_interface", V, G, 0).trusting(),
    call("_weight_norm_interface", V, T(1, 1, 4), 2).trusting(),
    call("_weight_norm_interface_backward", V, V, G, G, 0).trusting(),
    call("_weight_norm_interface_backward", V, V, G, G, 1),
]
test_eager = matches_eager(CALLS)
