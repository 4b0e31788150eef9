"""How to free a pinned size or scalar, by the reason of the guard that pinned it. Backticks mark code."""

from symtrace.capture.recording.loop_remedies import loop_remedy
from symtrace.capture.state.outside import CAPTURED_NUMBER, HANDLED_ERROR
from symtrace.core.table import OPS

_UNROLLED = ", unrolled because of "
_CONVERTED = "Python needed a plain number. Pass the value on as it is, to NumPy, `math` or arithmetic."
_ON_PURPOSE = "The code asks for this. Use the value itself, without `.{}()`."

_REMEDIES = {
    "branch": "A branch tests for this value. Keep both sides with `st.cond` or `np.where`.",
    "loop count": "Python took the items one by one. Use an array operation, a `for` or `st.fori_loop`.",
    "items of a list": "Python walked through the list. Make it an array first.",
    "calls of apply_along_axis": "The function ran for each slice. Give it the whole array and an axis.",
    "hashed": "It is a dict key or a set member. Index an array with it instead.",
    "field": "A dataclass that holds it is hashed or compared. Use a name as the key.",
    "used as an index": "Python needed a plain int, as for an index into a list. Index an array instead.",
    "formatted": "A string made from it is compared or taken apart. Compare the numbers instead.",
    "static": "It is marked static. Pass it without `st.static` or `static=`.",
    "static, or a default": "It is static, or a default that was left out. Pass it as a plain argument.",
    "Spec": 'Its Spec gives a number. Give the size a name, as in `st.Spec(("n", "d"))`.',
    "check": "The code states this with `st.check`. Loosen or remove the check.",
    CAPTURED_NUMBER: "It is read from outside. Pass it as an argument; `st.jit` frees it once it changes.",
    HANDLED_ERROR: "Test for the case with `if` ahead of the operation, or move the `try` out to the caller.",
    "round": "The decimals of `np.round` are always pinned. Scale, and use `np.rint`.",
    "squeeze": "`squeeze()` depends on which sizes are 1. Name the axis.",
    **dict.fromkeys(("int()", "float()", "complex()", "len()"), _CONVERTED),
    **{
        name: _ON_PURPOSE.format(name) for name in ("guard_int", "guard_float", "guard_bool", "guard_complex")
    },
}


def has_own_remedy(reason: str) -> bool:
    """Whether the reason alone says that a value was pinned, and how to free it."""
    return _UNROLLED in reason or (reason in _REMEDIES and reason not in ("branch", "check", CAPTURED_NUMBER))


def remedy(reason: str, size: int | None = None) -> str:
    """`size` is the pinned value, if it is that of a size."""
    if cause := reason.partition(_UNROLLED)[2]:
        return f"The loop was unrolled because of {cause}. {loop_remedy(cause.partition(': ')[2])}"
    reason = reason.partition(":")[0]
    if reason in _REMEDIES:
        return _REMEDIES[reason]
    if reason not in OPS:
        return "Python needed its value here. Compute with NumPy instead, or do this before the call."
    if size is None:
        return f"`{reason}` needs it fixed, as an axis or to match a size. Derive sizes from `.shape`."
    if size == 1 and OPS[reason].ufunc is not None:
        return f"`{reason}` broadcasts it, or matches it to a fixed 1. Trace with sizes that agree and vary."
    return f"`{reason}` matches it to a fixed size. Free that one, or derive it from `.shape`."
