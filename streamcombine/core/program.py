"""The program form: what a function or an expression computes, as steps over tagged values.

Each step sets one register from earlier ones. There are no jumps: both sides of a branch are computed, and
SELECT chooses. So no step may have an effect. A step that would raise, or whose result the compiled core
cannot hold exactly, gives a failed value. That spreads to whatever uses it, and if it reaches a result, the
record goes to the Python function after all. The pure core only ever calls the function.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum, auto
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

T = TypeVar("T")

MAX_STEPS = 512
MAX_STATE_WIDTH = 32
EMPTY_DICT: dict[Any, Any] = {}  # stands for each `{}` that a function builds


class Op(IntEnum):
    """`a`, `b` and `c` are a step's operands. One that is not described does as in Python."""

    ARGUMENT = 0
    CONSTANT = auto()  # the detail
    FAIL = auto()
    GLOBAL = auto()  # the detail is (globals, builtins, name)
    CELL = auto()  # the contents of the detail, a closure's cell
    # These five reach into `a`, by the name or index in the detail.
    ITEM = auto()
    GET = auto()  # of a dict; it may give the absent value
    ATTRIBUTE = auto()
    FIELD = auto()  # as `read_field` does
    PATH = auto()  # as `step_into` does; it may give the absent value
    DEFAULT = auto()  # `a`, or `b` if that is absent
    AFTER = auto()  # `a`, unless `b` has failed
    SELECT = auto()  # `b` if `a`, else `c`
    IS_SEQUENCE = (
        auto()
    )  # whether `a` is exactly a tuple or list, of length `b` if any; with `c`, only a tuple
    IS = auto()
    TRUTH = auto()
    NOT = auto()
    BOTH = auto()  # `and` and `or`, where None is unknown as in SQL
    EITHER = auto()
    LESS = auto()
    AT_MOST = auto()
    EQUAL = auto()
    UNEQUAL = auto()
    AT_LEAST = auto()
    GREATER = auto()
    LEAST = auto()
    GREATEST = auto()
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    FLOOR_DIVIDE = auto()
    MODULO = auto()
    POWER = auto()
    BIT_AND = auto()
    BIT_OR = auto()
    BIT_XOR = auto()
    SHIFT_LEFT = auto()
    SHIFT_RIGHT = auto()
    NEGATE = auto()
    PLUS = auto()
    INVERT = auto()
    ABS = auto()
    TO_INT = auto()
    TO_FLOAT = auto()
    ROUND = auto()
    FLOOR = auto()
    CEIL = auto()
    FABS = auto()
    SQRT = auto()
    LOG = auto()
    EXP = auto()
    LEN = auto()
    CONTAINS = auto()
    STARTS_WITH = auto()
    ENDS_WITH = auto()
    LOWER = auto()
    UPPER = auto()
    STRIP = auto()
    SPLIT_AT = auto()  # `a.split(b)[c]`, or the absent value
    CALL = auto()  # the detail, a built-in function with no effects, on numbers and text
    LOOK_UP = auto()  # likewise, where `a` may be a built-in container


REACHING_OPS = frozenset([Op.ITEM, Op.GET, Op.ATTRIBUTE, Op.FIELD, Op.PATH])

FieldPath: TypeAlias = tuple[str | int, ...]
# A register, or a tuple that is made of several.
Output: TypeAlias = int | tuple[int, ...]


class Step(NamedTuple):
    """For an operation on values, `detail` is its Python function, which takes the unusual cases."""

    op: Op
    operands: tuple[int, ...]
    detail: Any
    skips_none: bool  # an operand that is None makes the result None
    path: FieldPath | None  # the field of the first argument that this step reaches


@dataclass(eq=False)
class Program:
    """Its steps are the arguments, then those that never change, then those that only globals change."""

    steps: list[Step]
    arguments: int
    constants_end: int
    globals_end: int
    outputs: list[Output]
    used_paths: set[FieldPath]  # those whose values are computed with or kept; () is the whole argument
    tested_paths: set[FieldPath]  # those whose truth matters, or whether they are sequences
    names_may_change: bool = False  # a field's name comes from a global
    loaded: Any = field(default=None, repr=False)  # the compiled core's form of this, once it has made one


class FoldPrograms(NamedTuple):
    """A kernel's three functions. The outputs of each are a check, and then the `width` parts of a state.

    The arguments are the parts of each state, and then the value.
    """

    create: Program
    merge_value: Program
    merge_combiners: Program
    container: type | None  # tuple or list; None for a state that is one value
    width: int


class Translation(Generic[T]):
    """What `make` gives, when first needed: programs, or the reason why there are none.

    Programs refer to live globals, so this is pickled as `make`, and another process translates afresh.
    """

    def __init__(self, make: Callable[[], T | str]) -> None:
        self._make = make

    def __reduce__(self) -> tuple[Any, ...]:
        return Translation, (self._make,)

    @cached_property
    def _outcome(self) -> T | str:
        return self._make()

    @property
    def programs(self) -> T | None:
        return None if isinstance(self._outcome, str) else self._outcome

    @property
    def refusal(self) -> str | None:
        return self._outcome if isinstance(self._outcome, str) else None
