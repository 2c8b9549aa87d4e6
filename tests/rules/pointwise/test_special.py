from tests.harness import T, call, matches_eager

OF_ONE = """entr i0e i1 i1e ndtri log_ndtr erfcx airy_ai spherical_bessel_j0 bessel_j0 bessel_j1 bessel_y0 bessel_y1
    modified_bessel_i0 modified_bessel_i1 modified_bessel_k0 modified_bessel_k1
    scaled_modified_bessel_k0 scaled_modified_bessel_k1"""
POLYNOMIALS = [
    *[f"special_{shifted}chebyshev_polynomial_{kind}" for shifted in ("", "shifted_") for kind in "tuvw"],
    *[f"special_hermite_polynomial_{kind}" for kind in ("h", "he")],
    "special_laguerre_polynomial_l",
    "special_legendre_polynomial_p",
]
X = T(2, 3, order=(1, 0))

# These differ from other elementwise ops only in their dtypes and forms.
CALLS = [
    each.without("layout", "shape", "argument", "symbolic")
    for each in [
        *[call(f"special_{name}", X) for name in OF_ONE.split()],
        *[call(name, X, T(3)) for name in ("special_xlog1py", "special_zeta", "igamma", "igammac", *POLYNOMIALS)],
        *[call(f"special_{name}.self_scalar", 2, X) for name in ("xlog1py", "zeta")],
        *[call(f"special_{name}.other_scalar", X, 2) for name in ("xlog1py", "zeta")],
        *[call(f"{name}.x_scalar", 0.5, X) for name in POLYNOMIALS],
        *[call(f"{name}.n_scalar", X, 2) for name in POLYNOMIALS],
    ]
]
test_eager = matches_eager(CALLS)
