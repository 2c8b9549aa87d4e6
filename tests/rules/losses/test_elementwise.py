from tests.harness import T, call, f64, i64, matches_eager

X, ROW = T(4, 3), T(3)

CALLS = [
    *[
        call(name, *operands, reduction)
        for name in ("mse_loss", "smooth_l1_loss", "huber_loss", "soft_margin_loss")
        for *operands, reduction in ((X, X, 0), (X, ROW, 1), (ROW, X, 0), (X, T(4, 3, dtype=f64), 2))
    ],
    call("mse_loss", T(4, 3, dtype=i64), X, 0),
    call("smooth_l1_loss", X, X, 1, -1.0),
    call("huber_loss", X, X, 1, 0.0),
    *[
        call(name, *operands, *options)
        for name, options in {
            "mse_loss_backward": (),
            "smooth_l1_loss_backward": (1.0,),
            "huber_loss_backward": (1.0,),
            "soft_margin_loss_backward": (),
        }.items()
        for operands in ((X, X, X, 0), (T(), X, ROW, 1), (T(), ROW, X, 2))
    ],
    call("binary_cross_entropy", X, X, None, 0),
    call("binary_cross_entropy", X, X, ROW, 1),
    call("binary_cross_entropy", T(4, 1), T(4), None, 0),
    call("binary_cross_entropy", X, T(4, 1)),
    call("binary_cross_entropy_backward", X, X, X, ROW, 0),
    call("binary_cross_entropy_backward", T(), X, X),
    call("binary_cross_entropy_with_logits", X, X, None, None, 0),
    call("binary_cross_entropy_with_logits", X, X, ROW, ROW, 0),
    call("binary_cross_entropy_with_logits", ROW, T(4, 3, dtype=f64)),
    call("binary_cross_entropy_with_logits", X, T(4, 3, dtype=i64)),
    call("binary_cross_entropy.out", X, X, ROW, 0, out=X).trusting(),
    call("binary_cross_entropy_backward.grad_input", X, X, X, None, 0, grad_input=X).trusting(),
]
test_eager = matches_eager(CALLS)
