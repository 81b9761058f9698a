"""What each element of an array is computed from, as bits, and how arithmetic passes them on.

An array of marks broadcasts to the array that it describes. The low bits stand for `ROWS` rows.
An element that several rows reach may still be a sum, a maximum or a minimum of one term per row.
The `NOT_` bits rule those forms out, so that joining marks is a bitwise or.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

type Marks = np.ndarray

ROWS = 11
EVERY_ROW = 2**ROWS - 1
NOT_SUM, NOT_MAX, NOT_MIN = (1 << ROWS + bit for bit in range(3))
ANY_FORM = NOT_SUM | NOT_MAX | NOT_MIN
VARIES = 1 << ROWS + 3
"""Not known when the program is traced, as a parameter is not."""
DISCRETE = 1 << ROWS + 4
OPAQUE = 1 << ROWS + 5
"""Passed an operation whose inside is unknown, so that it may depend on fewer rows than marked."""
LINKED = 1 << ROWS + 6
"""Several rows met in an operation with a jump or a kink. No test at sample values clears that,
as it does for a smooth identity such as Σ(y − μ)² = n var(y) + n (mean(y) − μ)²."""
VOID = 1 << ROWS + 7
"""The constant −∞ or NaN, which a density takes outside its support."""
LABEL = 1 << ROWS + 8
"""The value of a chosen column, until it serves as an index or in a test for equality."""
INVERTED = 1 << ROWS + 9
"""`~` was applied to such a value as an integer."""
RANKED = 1 << ROWS + 10
"""Such a value met a threshold or a step of one. That stays if the result serves as an index."""
PARTNER = 1 << ROWS + 11
"""A second chosen column, or a chosen parameter."""
MATCHED = 1 << ROWS + 12
"""`LABEL` was tested for equality with `PARTNER`, or served as an index of it."""
OUTCOME = "unordered outcome"
"""Under this `checkpoint_name`, a value is taken as a label and not as a number."""

NONE: Marks = np.zeros((), np.int64)


def _words(names: str) -> frozenset[str]:
    return frozenset(names.split())


COMPARISONS = _words("lt le gt ge")
_SMOOTH = _words(
    "add add_any sub neg mul div pow integer_pow square sqrt rsqrt cbrt exp exp2 expm1 log log1p "
    "logistic sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh erf erfc erf_inv "
    "lgamma digamma polygamma zeta igamma igammac regularized_incomplete_beta bessel_i0e "
    "bessel_i1e real imag complex conj polynomial sinpi cospi tanpi asinpi acospi atanpi atan2pi "
    "log2 log2p1 exp2m1 one_minus_square fma fmuladd igamma_grad_a"
)
ELEMENTWISE = (_SMOOTH | COMPARISONS) | _words(
    "eq ne max min and or xor not abs sign floor ceil round rem clamp is_finite nextafter "
    "shift_left shift_right_logical shift_right_arithmetic eq_to lt_to le_to reduce_precision"
)
FOLDS = {
    **dict.fromkeys(["add", "add_any", "sub", "sum"], NOT_SUM),
    **dict.fromkeys(["max", "or"], NOT_MAX),
    **dict.fromkeys(["min", "and"], NOT_MIN),
}
"""The form that an operation keeps, whichever rows reach its operands."""
_KEPT_BESIDE_A_CONSTANT = {
    **dict.fromkeys(["add", "add_any", "sub", "neg"], ANY_FORM),
    **dict.fromkeys(["mul", "div"], NOT_SUM),
    **dict.fromkeys([*COMPARISONS, "not"], NOT_MAX | NOT_MIN),
}
_FALLING_OPERAND = {"neg": 0, "not": 0, "lt": 0, "le": 0, "gt": 1, "ge": 1, "sub": 1}


def has_rows(marks: Marks) -> np.ndarray:
    return (marks & EVERY_ROW) != 0


def has_several_rows(marks: Marks) -> np.ndarray:
    return np.bitwise_count(marks & EVERY_ROW) > 1


def union(marks: Sequence[Marks]) -> Marks:
    return reduce(np.bitwise_or, marks, NONE)


def along(marks: Marks, axes: Sequence[int] | None = None, *, keepdims: bool = False) -> Marks:
    """The union over some axes of marks that have their array's full shape, or over all."""
    joined = np.bitwise_or.reduce(marks, None if axes is None else tuple(axes))
    return np.expand_dims(joined, tuple(axes or ())) if keepdims else joined


def computed(marks: Marks, keeps: int | np.ndarray = 0, *, smooth: bool = True) -> Marks:
    """The marks of a result, from the union of its operands' and the forms that it keeps."""
    lost = ANY_FORM & ~np.asarray(keeps)
    if not smooth:
        lost = lost | np.where(marks & OPAQUE, 0, LINKED)
    return (marks | np.where(has_several_rows(marks), lost, 0)) & ~VOID


def as_index(marks: Marks) -> Marks:
    return marks & ~(LABEL | PARTNER)


def elementwise(name: str, operands: Sequence[Marks], *, integers: bool = False) -> Marks:
    operands = list(operands)
    if name in _FALLING_OPERAND:
        operands[_FALLING_OPERAND[name]] = _upside_down(operands[_FALLING_OPERAND[name]])
    alone = sum(has_rows(one).astype(int) for one in operands) <= 1
    if name == "div":
        alone = ~has_rows(operands[1]) & (not integers)
    keeps = FOLDS.get(name, 0) | np.where(alone, _KEPT_BESIDE_A_CONSTANT.get(name, 0), 0)
    marks = computed(union(operands), keeps, smooth=name in _SMOOTH)
    if name == "neg":
        return marks | operands[0] & VOID
    if name == "not" and integers:
        return marks | np.where(marks & LABEL, INVERTED, 0)
    if name == "and":  # with a 0 or 1 on one side, only the lowest bit is left
        return marks & (~INVERTED | operands[0] & operands[1])
    if name in ("eq", "ne"):
        return as_index(marks | matched(marks, marks))
    return marks


def matched(labels: Marks, partners: Marks) -> Marks:
    return np.where(((labels & LABEL) != 0) & ((partners & PARTNER) != 0), MATCHED, 0)


def selected(which: Marks, cases: Sequence[Marks]) -> Marks:
    """Of `select_n`. Cutting a density to its support is a sum if every row must pass the cut."""
    marks = computed(union([which, *cases]), smooth=False)
    marks = np.where(has_rows(which), marks, computed(union([which, *cases]), ANY_FORM))
    if len(cases) == 2:
        for void, kept, unfit in ((0, 1, NOT_MIN), (1, 0, NOT_MAX)):
            is_cut = ((cases[void] & VOID) != 0) & ((which & unfit) == 0)
            cut = computed(cases[kept] | which & ~(ANY_FORM | LINKED | LABEL | RANKED), NOT_SUM)
            marks = np.where(is_cut, cut, marks)
    return marks


def _upside_down(marks: Marks) -> Marks:
    swapped = np.where(marks & NOT_MAX, NOT_MIN, 0) | np.where(marks & NOT_MIN, NOT_MAX, 0)
    return marks & ~(NOT_MAX | NOT_MIN) | swapped
