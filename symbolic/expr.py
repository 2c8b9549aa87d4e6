"""Integer expressions: interned polynomials over atoms (symbols, //, %, min and max).

Equal forms are one object, so `==` and `hash` are Python's own and cost nothing.
A constant is never an `Expr`: arithmetic that cancels gives a plain `int`.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, TypeAlias, overload

from symbolic import oracle
from symbolic.errors import TooComplex
from symbolic.interning import find, intern, keep

MAX_WEIGHT = 10_000  # terms and factors, counted through every level of nesting
MAX_DEPTH = 64  # nested //, %, min and max
MAX_COEFFICIENT = 2**256
CACHE_SIZE = 1 << 15

Size: TypeAlias = "int | Expr"
Monomial: TypeAlias = "tuple[Atom, ...]"
Terms: TypeAlias = "dict[Monomial, int]"
Interval: TypeAlias = tuple[float, float]  # ints, or an infinity

_serials = itertools.count()
_by_serial = operator.attrgetter("serial")


class Expr:
    """An integer that depends on symbols. `==` compares forms; `eq` makes a condition."""

    __slots__ = ("__weakref__", "_symbols", "depth", "interval", "terms", "weight")

    terms: Terms
    weight: int
    depth: int
    interval: Interval | None  # filled in by `symbolic.bounds`
    _symbols: frozenset[Dim] | None

    @property
    def symbols(self) -> frozenset[Dim]:
        if self._symbols is None:
            self._symbols = frozenset().union(*[a.symbols for monomial in self.terms for a in monomial])
        return self._symbols

    @overload
    def __add__(self, other: Size) -> Size: ...
    @overload
    def __add__(self, other: float) -> Any: ...
    def __add__(self, other: Any) -> Any:
        if isinstance(other, (int, Expr)):
            return _add(self, other, 1)
        return floats.arithmetic(operator.add, self, other)

    @overload
    def __mul__(self, other: Size) -> Size: ...
    @overload
    def __mul__(self, other: float) -> Any: ...
    def __mul__(self, other: Any) -> Any:
        if isinstance(other, (int, Expr)):
            return _multiply(self, other)
        return floats.arithmetic(operator.mul, self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    @overload
    def __sub__(self, other: Size) -> Size: ...
    @overload
    def __sub__(self, other: float) -> Any: ...
    def __sub__(self, other: Any) -> Any:
        if isinstance(other, (int, Expr)):
            return _add(self, other, -1)
        return floats.arithmetic(operator.sub, self, other)

    @overload
    def __rsub__(self, other: Size) -> Size: ...
    @overload
    def __rsub__(self, other: float) -> Any: ...
    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _integer_or_float(division.floor_divide, operator.floordiv, self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _integer_or_float(division.floor_divide, operator.floordiv, other, self)

    def __mod__(self, other: Size) -> Size:
        return _integer_or_float(division.modulo, operator.mod, self, other)

    def __rmod__(self, other: Size) -> Size:
        return _integer_or_float(division.modulo, operator.mod, other, self)

    def __divmod__(self, other: Size) -> tuple[Size, Size]:
        return self // other, self % other

    def __rdivmod__(self, other: Size) -> tuple[Size, Size]:
        return other // self, other % self

    def __truediv__(self, other: Any) -> Any:
        return floats.arithmetic(operator.truediv, self, other)

    def __rtruediv__(self, other: Any) -> Any:
        return floats.arithmetic(operator.truediv, other, self)

    def __pow__(self, exponent: Any) -> Any:
        if isinstance(exponent, Expr):
            exponent = int(exponent)
        if not isinstance(exponent, int) or exponent < 0:
            return floats.arithmetic(operator.pow, self, exponent)
        if exponent < 2:
            return self if exponent else 1
        half = self ** (exponent // 2)
        return half * half * self if exponent % 2 else half * half

    def __rpow__(self, base: Any) -> Any:
        return base ** int(self) if isinstance(base, int) else floats.arithmetic(operator.pow, base, self)

    def __neg__(self) -> Size:
        return _multiply(self, -1)

    def __abs__(self) -> Size:
        return extrema.maximum(self, -self)

    def __pos__(self) -> Expr:
        return self

    __floor__ = __ceil__ = __trunc__ = __round__ = __pos__

    def __ge__(self, other: Any) -> conditions.Cond:
        return _ordered(self, other, strict=False)

    def __gt__(self, other: Any) -> conditions.Cond:
        return _ordered(self, other, strict=True)

    def __le__(self, other: Any) -> conditions.Cond:
        return _ordered(other, self, strict=False)

    def __lt__(self, other: Any) -> conditions.Cond:
        return _ordered(other, self, strict=True)

    def __bool__(self) -> bool:
        return bool(comparisons.ne(self, 0))

    def __index__(self) -> int:
        return oracle.current.get().pin(self)

    def __repr__(self) -> str:
        return printing.format_size(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (list(self.terms.items()),)

    def __deepcopy__(self, memo: Any) -> Expr:
        return self


class Atom(Expr):
    """A factor that multiplication does not look into."""

    __slots__ = ("args", "exact", "serial")

    args: tuple[Size, ...]
    serial: int  # orders the factors of a monomial
    exact: bool  # a quotient that is known to leave no remainder

    def _start(self, args: tuple[Size, ...]) -> None:
        nested = [a for a in args if isinstance(a, Expr)]
        self.args, self.serial, self.exact = args, next(_serials), False
        self.terms, self.interval, self._symbols = {(self,): 1}, None, None
        self.weight = 1 + sum([a.weight for a in nested])
        self.depth = 1 + max([a.depth for a in nested], default=-1)
        _check_limits(self)

    @property
    def symbols(self) -> frozenset[Dim]:
        if self._symbols is None:
            self._symbols = symbols_of(self.args)
        return self._symbols

    @classmethod
    def of(cls, *args: Size) -> Atom:
        """The atom as written, with no rewriting."""
        return intern((cls, args), cls._build, args)

    @classmethod
    def _build(cls, args: tuple[Size, ...]) -> Atom:
        atom = object.__new__(cls)
        atom._start(args)
        return atom

    @staticmethod
    def apply(*args: Any) -> Size:
        """The atom's operation on other operands."""
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).apply, self.args


class Dim(Atom):
    """A named size. Two dimensions with the same name and bounds are the same dimension."""

    __slots__ = ("max", "min", "multiple_of", "name")

    name: str
    min: int
    max: int | None
    multiple_of: int

    def __new__(cls, name: str, min: int = 1, max: int | None = None, multiple_of: int = 1) -> Dim:
        if not isinstance(name, str) or not name.isidentifier():
            raise ValueError(f"a dimension's name must be an identifier, but got {name!r}")
        for label, value in (("min", min), ("max", 0 if max is None else max), ("multiple_of", multiple_of)):
            if type(value) is not int:
                raise TypeError(f"dimension {name}: {label} must be an int, but got {value!r}")
        if min < 0 or multiple_of < 1:
            raise ValueError(f"dimension {name}: needs min >= 0 and multiple_of >= 1, but got {min} and {multiple_of}")
        low = -(-min // multiple_of) * multiple_of
        if max is not None and low > max:
            kind = "size" if multiple_of == 1 else f"multiple of {multiple_of}"
            raise ValueError(f"dimension {name}: contradictory bounds, no {kind} lies between min={min} and max={max}")

        def build() -> Dim:
            dim = object.__new__(cls)
            dim._declare(name, (low, math.inf if max is None else max - max % multiple_of))
            dim.min, dim.max, dim.multiple_of = min, max, multiple_of
            return dim

        return intern((cls, name, min, max, multiple_of), build)

    def _declare(self, name: str, interval: Interval) -> None:
        self._start(())
        self.name, self.interval, self._symbols = name, interval, frozenset([self])

    def __reduce__(self) -> tuple[Any, ...]:
        return Dim, (self.name, self.min, self.max, self.multiple_of)


class Unknown(Dim):
    """An integer that depends on a tensor's values. Each one is distinct from every other."""

    __slots__ = ("limit", "low", "origin")

    low: int | None
    limit: Size | None  # an upper bound, which may be a formula
    origin: str

    def __new__(cls, name: str, low: int | None = 0, limit: Size | None = None, origin: str = "") -> Unknown:
        high = math.inf if limit is None else bounds.bounds(limit)[1]
        symbol = object.__new__(cls)
        symbol._declare(name, (-math.inf if low is None else low, high))
        symbol.min, symbol.max = -(2**63) if low is None else low, None if high == math.inf else int(high)
        symbol.multiple_of, symbol.low, symbol.limit, symbol.origin = 1, low, limit, origin
        return symbol

    def __reduce__(self) -> tuple[Any, ...]:
        return Unknown, (self.name, self.low, self.limit, self.origin)


def dims(names: str, min: int = 1, max: int | None = None, multiple_of: int = 1) -> tuple[Dim, ...]:
    """Dimensions with the same bounds, from names that spaces or commas separate."""
    if not isinstance(names, str):
        raise TypeError(f'dims takes the names in one string, such as "B S", but got {names!r}')
    return tuple(Dim(name, min, max, multiple_of) for name in names.replace(",", " ").split())


def symbols_of(sizes: Iterable[Size]) -> frozenset[Dim]:
    return frozenset().union(*[size.symbols for size in sizes if isinstance(size, Expr)])


def terms_of(size: Size) -> Terms:
    if isinstance(size, Expr):
        return size.terms
    return {(): int(size)} if size else {}


def from_terms(terms: Terms) -> Size:
    """The canonical size for terms with sorted monomials and no zero coefficient. Keeps the dict."""
    if len(terms) < 2:
        if not terms:
            return 0
        ((monomial, coefficient),) = terms.items()
        if not monomial:
            return coefficient
        if coefficient == 1 and len(monomial) == 1:
            return monomial[0]
    key = frozenset(terms.items())
    found: Expr | None = find(key)
    if found is not None:
        return found
    weight, depth, has_exact = len(terms), 0, False
    for monomial, coefficient in terms.items():
        if not -MAX_COEFFICIENT < coefficient < MAX_COEFFICIENT:
            raise TooComplex("an expression's coefficient outgrew the limit of 2**256")
        for atom in monomial:
            weight += atom.weight
            if atom.depth:
                depth = max(depth, atom.depth)
                has_exact |= atom.exact
    if has_exact and (folded := division.fold_exact(terms, operator.attrgetter("exact"))) is not None:
        return folded
    made = object.__new__(Expr)
    made.terms, made.weight, made.depth, made.interval, made._symbols = terms, weight, depth, None, None
    _check_limits(made)
    return keep(key, made)


def cofactor(size: Expr, atom: Atom) -> tuple[Size, Size]:
    """(p, rest) with size == p * atom + rest, where no term of `rest` has the atom as a factor."""
    factor: Terms = {}
    rest: Terms = {}
    for monomial, coefficient in size.terms.items():
        if atom in monomial:
            at = monomial.index(atom)
            factor[monomial[:at] + monomial[at + 1 :]] = coefficient
        else:
            rest[monomial] = coefficient
    return from_terms(factor), from_terms(rest)


def atoms_of(size: Expr) -> list[Atom]:
    """The top-level atoms, newest first."""
    return sorted({atom for monomial in size.terms for atom in monomial}, key=_by_serial, reverse=True)


def leading(terms: Terms) -> Monomial:
    """The greatest monomial, in an order that multiplication keeps."""
    return max(terms, key=lambda monomial: (len(monomial), [-atom.serial for atom in monomial]))


def _check_limits(expr: Expr) -> None:
    if expr.weight > MAX_WEIGHT:
        raise TooComplex(f"an expression outgrew the limit of {MAX_WEIGHT} terms and factors")
    if expr.depth > MAX_DEPTH:
        raise TooComplex(f"an expression outgrew the limit of {MAX_DEPTH} nested //, %, min and max")


@lru_cache(CACHE_SIZE)
def _add(a: Expr, b: Size, sign: int) -> Size:
    terms = a.terms.copy()
    for monomial, coefficient in terms_of(b).items():
        if total := terms.get(monomial, 0) + sign * coefficient:
            terms[monomial] = total
        else:
            del terms[monomial]
    return from_terms(terms)


@lru_cache(CACHE_SIZE)
def _multiply(a: Expr, b: Size) -> Size:
    if not isinstance(b, Expr):
        if b == 1:
            return a
        return from_terms({m: c * b for m, c in a.terms.items()}) if b else 0
    if len(a.terms) * len(b.terms) > MAX_WEIGHT:
        raise TooComplex(f"a product outgrew the limit of {MAX_WEIGHT} terms and factors")
    terms: Terms = {}
    for left, c in a.terms.items():
        for right, d in b.terms.items():
            monomial = tuple(sorted(left + right, key=_by_serial)) if left and right else left or right
            if total := terms.get(monomial, 0) + c * d:
                terms[monomial] = total
            else:
                del terms[monomial]
    return from_terms(terms)


def _integer_or_float(integer: Callable[[Size, Size], Size], real: Callable[..., Any], a: Any, b: Any) -> Size:
    if isinstance(a, (int, Expr)) and isinstance(b, (int, Expr)):
        return integer(a, b)
    return floats.arithmetic(real, a, b)  # type: ignore[no-any-return]


def _ordered(big: Any, small: Any, *, strict: bool) -> conditions.Cond:
    if isinstance(big, (int, Expr)) and isinstance(small, (int, Expr)):
        return comparisons.at_least(big, small, strict)
    return floats.compare(operator.gt if strict else operator.ge, big, small)  # type: ignore[no-any-return]


def _unpickle(terms: list[tuple[Monomial, int]]) -> Size:
    return sum(math.prod(monomial, start=coefficient) for monomial, coefficient in terms)


# The operators above hand over to these modules, which build on this one.
from symbolic import bounds, comparisons, conditions, division, extrema, floats, printing  # noqa: E402
