"""JAX arrays, and the tracers that stand for them under `jax.jit` and `jax.grad`."""

import contextlib
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np

from symtrace.backends.array_api.adapters.standard import Adapter, Check, Interval, Unable
from symtrace.errors import TraceError
from symtrace.ir.program import Node

_UFUNCS = "exp2 cbrt fmod gcd lcm frexp ldexp bitwise_count spacing i0 einsum"
_SCIPY_SPECIAL = (
    "erf erfc erfinv expit logit gammaln gamma ndtr ndtri log_ndtr i0 i0e i1 i1e xlogy xlog1py entr"
)
_SPECIAL = {name: getattr(jnp, name) for name in _UFUNCS.split()}
_SPECIAL |= {f"scipy.special.{name}": getattr(jax.scipy.special, name) for name in _SCIPY_SPECIAL.split()}
_SCATTERS: dict[Any, str] = {np.add: "add", np.maximum: "max", np.minimum: "min"}
# Left out: those that clamp positions, order ties their own way, or whose dtype depends on the values.
_OWN = "nanpercentile nanquantile gradient unwrap linalg.cond"


class LibraryAdapter(Adapter):
    own, own_functions, special = jnp, frozenset(_OWN.split()), _SPECIAL

    def namespace_and_device(self) -> tuple[Any, Any]:
        # An array that names no device follows the others in a computation, wherever they are.
        return jnp, None

    def memory_of(self, array: Any) -> Any:
        return None

    def check_writable(self, array: Any) -> None:
        raise Unable(
            "JAX arrays cannot be changed", "Write to a .copy() inside the function, and return that."
        )

    def scope(self, inputs: Sequence[Any], wide: Node | None) -> contextlib.AbstractContextManager[Any]:
        """NumPy's dtypes need x64. JAX derives gradients after the replay, when the setting is back."""
        traced = any(isinstance(array, jax.core.Tracer) for array in inputs)
        if traced and wide is not None and not jax.config.jax_enable_x64:
            raise TraceError(
                f"NumPy computes {wide.op.name} in double precision here, which JAX cannot do under a "
                f"transformation while x64 is off.\n  at {wide.line.quoted()}\n"
                'Call jax.config.update("jax_enable_x64", True), or keep the function in float32.'
            )
        stack = contextlib.ExitStack()
        for setting in (jax.enable_x64(True), jax.numpy_rank_promotion("allow")):
            stack.enter_context(setting)
        devices = [] if traced else [a.devices() for a in inputs if isinstance(a, jax.Array)]
        if devices and len(devices[0]) == 1:
            stack.enter_context(jax.default_device(*devices[0]))
        return stack

    def upload(self, array: np.ndarray[Any, Any], copy: bool = True) -> Any:
        self.native(array.dtype)
        return jnp.asarray(np.array(array))  # JAX may keep the memory, and NumPy's can change

    def read(self, array: Any) -> np.ndarray[Any, Any]:
        if isinstance(array, jax.core.Tracer):
            known = None if array.dtype.kind in "fc" else array.to_concrete_value()
            if known is None:
                raise Unable(
                    "Python needs the value of an array that a JAX transformation is tracing",
                    "Keep it an array (np.where for a branch), or call the graph outside the transformation.",
                )
            array = known
        return np.asarray(array)

    def check_has_values(self, array: Any) -> None:
        if isinstance(array, jax.core.Tracer) and array.to_concrete_value() is None:
            remedy = "Use np.where, or call the graph outside the transformation."
            raise Unable("under a JAX transformation, no size can depend on the data", remedy)

    def shown(self, array: Any) -> Any:
        return array if isinstance(array, jax.core.Tracer) else np.asarray(array)

    def require(self, array: Any, check: Check, safe: Interval) -> Any:
        """Under a transformation, the computation calls back to the host, but only for a doubtful value."""
        if not isinstance(array, jax.core.Tracer):
            check(np.asarray(array))
            return array
        values = jax.lax.stop_gradient(array)
        rounded = values.astype(np.float32)  # rounding keeps the order, so it only adds doubt
        in_doubt = _anywhere(~((rounded > float(safe[0])) & (rounded < float(safe[1]))))
        if not isinstance(in_doubt, jax.core.Tracer) and not in_doubt:
            return array
        passed = jax.lax.cond(in_doubt, partial(_passes_on_host, check), lambda _: True, values)
        return jnp.where(passed, array, jnp.zeros_like(array))

    def copy(self, array: Any) -> Any:
        return array

    def assigned(self, array: Any, key: tuple[Any, ...], value: Any) -> Any:
        return array.at[key].set(value)

    def scattered(self, ufunc: np.ufunc, rows: Any, index: Any, values: Any) -> Any:
        return getattr(rows.at[index], _SCATTERS[ufunc])(values) if ufunc in _SCATTERS else None

    def extreme_place(self, name: str, array: Any, axis: int) -> Any:
        """`jax.jit` cannot compile a 64-bit search while x64 is off."""
        return getattr(jax.lax, name)(array, axis, np.int32 if array.shape[axis] < 2**31 else np.int64)


_anywhere = jax.custom_batching.custom_vmap(lambda mask: mask.any())
# Over the whole batch, too: `jax.vmap` runs both sides of a branch on a mapped condition.
_anywhere.def_vmap(lambda _size, _is_mapped, mask: (_anywhere(mask), False))


def _passes_on_host(check: Check, values: Any) -> Any:
    dtype = values.dtype

    def passes(raw: Any) -> np.bool_:
        check(np.asarray(raw).view(dtype))
        return np.True_

    raw = values.ravel().view(np.uint8)  # while x64 is off, a callback's 64-bit operands are cut short
    return jax.pure_callback(passes, jax.ShapeDtypeStruct((), bool), raw, vmap_method="sequential")
