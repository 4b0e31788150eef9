"""All that a caller can see of one call, and how two such outcomes differ."""

import contextlib
import dataclasses
import io
import re
import types

import numpy as np

from tests.fuzz.props import Box, Point, Rod

_TOLERANCES = {2: 1e-2, 4: 1e-4}
LEFT_TO_CUPY = "has the order", "is writable"


@dataclasses.dataclass
class Outcome:
    """`seen` maps a label, such as `result[0]` or `box.w`, to a copy of what is there."""

    seen: dict
    error: BaseException | None


def observe(function, arguments, state, draws):
    """Calls the function. `state()` gives the captured names and their values.

    `draws` says whether it may use the global generator, which takes a while to reset.
    """
    printed, result, error = io.StringIO(), None, None
    roots = {f"argument {name}": value for name, value in arguments.items()}
    roots["state before"] = list(state().values())  # rebinding a name must not hide a write
    if draws:
        np.random.seed(0)
    try:
        with contextlib.redirect_stdout(printed):
            result = function(*arguments.values())
    except Exception as raised:
        error = raised
    seen, arrays = {"error": type(error).__name__, "printed": printed.getvalue()}, {}
    holders = {}
    seen["next draw"] = draws and np.random.random()
    for label, value in {**roots, **state(), "result": result}.items():
        _record(label, value, seen, arrays, holders)
    _record_memory(arrays, seen)
    return Outcome(seen, error)


def _record(label, value, seen, arrays, holders):
    if type(value).__name__ == "Tensor":
        value = value.resolve_conj().resolve_neg().cpu().numpy()
    seen[f"type of {label}"] = type(value).__name__
    if isinstance(value, np.ndarray | np.generic | float | complex):
        seen[label] = np.array(value)
        if isinstance(value, np.ndarray):
            arrays[label] = value
    elif isinstance(value, np.random.Generator):
        seen[label] = value.bit_generator.state
    elif isinstance(value, Box | Point | Rod):
        _record(f"vars({label})", vars(value), seen, arrays, holders)
    elif isinstance(value, types.FunctionType):
        _record(
            f"cells of {label}",
            [cell.cell_contents for cell in value.__closure__ or ()],
            seen,
            arrays,
            holders,
        )
    elif isinstance(value, tuple | list | dict):
        items = value if isinstance(value, dict) else dict(enumerate(value))
        seen[f"keys of {label}"] = repr(list(items))
        if not isinstance(value, tuple):
            seen[f"memory: {label} is"] = holders.setdefault(id(value), (label, value))[0]
        for key, item in items.items():
            _record(f"{label}[{key!r}]", item, seen, arrays, holders)
    elif not isinstance(value, types.GeneratorType):  # The shrinker can bare one, and no two are equal.
        seen[label] = value


def _record_memory(arrays, seen):
    labelled = list(arrays.items())[-24:]
    for place, (label, array) in enumerate(labelled):
        seen[f"memory: {label} is writable"] = array.flags.writeable
        seen[f"memory: {label} has the order"] = memory_order(array)
        if (
            label.startswith("argument")
            and isinstance(array.base, np.ndarray)
            and array.base.dtype == array.dtype
        ):
            seen[f"the base of {label}"] = array.base.copy()
        for other_label, other in labelled[:place]:
            seen[f"memory: {label} and {other_label}"] = _sharing(array, other)


def _sharing(array, other):
    """What may be said of the two. For a dtype that is equal but another object, `asarray` is left open."""
    if array is other:
        return ("is",)
    if not np.shares_memory(array, other):
        return ("is apart",)
    is_open = array.dtype is not other.dtype and array.__array_interface__ == other.__array_interface__
    return ("is", "overlaps") if is_open else ("overlaps",)


def memory_order(array):
    """The strides, but for those that NumPy leaves open: of empty arrays, and of axes of length 1."""
    return [
        stride for stride, size in zip(array.strides, array.shape, strict=True) if size > 1 and array.size
    ]


def difference(got, want, latitude=None, ignoring=()):
    """The first difference, in words, or None. Without a `latitude`, every bit counts but a NaN's."""
    if got.seen["error"] != want.seen["error"]:
        return f"error: {got.error!r} instead of {want.error!r}"
    for label, expected in want.seen.items():
        if any(re.search(rf"(?<!\w){start}", label) for start in ignoring):
            continue
        found = got.seen.get(label, "nothing")
        if not _agree(found, expected, latitude, latitude and (latitude.in_last_bits or "'rough'" in label)):
            return f"{label}: {found!r} instead of {expected!r}"
    return None


def _agree(got, want, latitude, is_rough):
    if type(got) is type(want) is tuple:  # from `_sharing`, since a program's tuples are taken apart
        return any(sharing in want for sharing in got)
    if type(got) is not type(want) or not isinstance(want, np.ndarray):
        return type(got) is type(want) and got == want
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return False
    if want.dtype.kind not in "fc":
        return np.array_equal(got, want)
    if got.tobytes() == want.tobytes():
        return True
    if want.dtype.kind == "c" and latitude and _within_4_ulp(got, want):
        return True  # NumPy's own loops differ on whether they round each product.
    if want.dtype.kind == "c" and all(
        _agree(np.array(part(got)), np.array(part(want)), latitude, is_rough) for part in (np.real, np.imag)
    ):
        return True
    if is_rough:
        tolerance = _TOLERANCES.get(want.real.itemsize, 1e-12)
        largest = abs(want[np.isfinite(want)]).max(initial=0) if latitude.in_small_elements else 0
        return np.allclose(got, want, tolerance, np.finfo(want.dtype).tiny + tolerance * largest, True)
    if want.dtype.kind == "c":
        return False
    signs_count = (want == 0) & (not (latitude and latitude.in_zero_signs))
    same_signs = (np.signbit(got) == np.signbit(want))[signs_count].all()
    return same_signs and np.array_equal(got, want, equal_nan=True)


@np.errstate(all="ignore")
def _within_4_ulp(got, want):
    """Of the magnitude. Special values are left to the exact comparison."""
    return np.isfinite(want).all() and (abs(got - want) <= 4 * np.spacing(abs(want))).all()
