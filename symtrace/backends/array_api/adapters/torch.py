"""torch tensors, with autograd watching."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from symtrace.backends.array_api.adapters.standard import Adapter, Check, Interval, Unable, described
from symtrace.ir.program import Node
from symtrace.libraries import dtype_of, is_abstract, place_of

_SAME_NAME = "exp2 fmax fmin fmod gcd lcm frexp einsum"
_SCIPY_SPECIAL = (
    "erf erfc erfcx erfinv expit logit gammaln psi ndtr ndtri log_ndtr i0 i0e i1 i1e xlogy xlog1py entr"
)
_SPECIAL = {name: getattr(torch, name) for name in _SAME_NAME.split()}
_SPECIAL |= {f"scipy.special.{name}": getattr(torch.special, name) for name in _SCIPY_SPECIAL.split()}
_SPECIAL["i0"] = torch.special.i0


def _by_parts(function: Any, x: Any, y: Any) -> Any:
    """torch multiplies the second operand by a complex 1, which makes a NaN of an infinity."""
    if not x.is_complex():
        return function(x, y)
    return torch.complex(function(x.real, y.real), function(x.imag, y.imag))


_SPECIAL |= {name: partial(_by_parts, getattr(torch, name)) for name in ("add", "subtract")}


class LibraryAdapter(Adapter):
    special = _SPECIAL

    def namespace_and_device(self) -> tuple[Any, Any]:
        import array_api_compat.torch as xp

        return xp, torch.device(self.place.device)

    def memory_of(self, array: Any) -> Any:
        strides = tuple(step * array.element_size() for step in array.stride())
        with _beneath_transforms(array) as values:
            return described(values.data_ptr(), array.shape, strides, dtype_of(array))

    def is_writable(self, admitted: Any) -> bool:
        if isinstance(admitted, np.ndarray) or not admitted.numel():
            return super().is_writable(admitted)
        return not any(step == 0 and n > 1 for step, n in zip(admitted.stride(), admitted.shape, strict=True))

    def check_writable(self, array: Any) -> None:
        base = array if array._base is None else array._base
        if torch.is_grad_enabled() and base.requires_grad and base.is_leaf:
            remedy = "Call it under torch.no_grad(), as an optimizer does, or pass a .clone()."
            raise Unable("autograd forbids writing to a leaf that requires grad", remedy)

    def write(self, array: Any, contents: Any) -> None:
        array.copy_(contents)

    def scope(self, inputs: Sequence[Any], wide: Node | None) -> contextlib.AbstractContextManager[Any]:
        """Dtypes are NumPy's, so autocast has no say."""
        kind = self.device.type
        return (
            torch.autocast(kind, enabled=False)
            if torch.is_autocast_enabled(kind)
            else super().scope(inputs, wide)
        )

    def upload(self, array: np.ndarray[Any, Any], copy: bool = True) -> Any:
        self.native(array.dtype)
        if copy or not array.flags.writeable or any(step < 0 for step in array.strides):
            array = np.array(array, order="C")
        return torch.from_numpy(np.asarray(array)).to(self.device)

    def require(self, array: Any, check: Check, safe: Interval) -> Any:
        with _beneath_transforms(array) as values:
            super().require(values.detach(), check, safe)  # no gradient is lost: a check passes nothing on
        return array

    def read(self, array: Any) -> np.ndarray[Any, Any]:
        place = place_of(array)  # which knows of tangents, and of gradients in an outer transform
        if place is not None and place.requires_grad and dtype_of(array).kind in "fc":
            raise Unable(
                "a tensor that requires grad, or that torch.func follows, would lose its gradient as a "
                "Python number or NumPy array",
                "Keep it an array (drop float() or .item(), use np.sqrt for math.sqrt), or pass a .detach().",
            )
        with _beneath_transforms(array) as values:
            if np.ndim(values) > np.ndim(array):
                raise Unable(
                    "Python needs the value of a tensor that torch.vmap maps over",
                    "Keep it an array (np.where for a branch), or call the graph outside torch.vmap.",
                )
            return super().read(values)

    def check_has_values(self, array: Any) -> None:
        with _beneath_transforms(array) as values:
            if values.ndim > array.ndim:
                remedy = "Use np.where, or call the graph outside torch.vmap."
                raise Unable("under torch.vmap, no size can depend on the data", remedy)

    def copy(self, array: Any) -> Any:
        return array.clone(memory_format=torch.contiguous_format)

    def assigned(self, array: Any, key: tuple[Any, ...], value: Any) -> Any:
        if not is_abstract(value):
            return super().assigned(array, key, value)
        # Under `torch.vmap`, the copy must be mapped over wherever either of them is.
        copy = torch.stack([array.new_zeros(()), value.new_zeros(())]).new_empty(array.shape).copy_(array)
        copy[key] = value
        return copy

    def scattered(self, ufunc: np.ufunc, rows: Any, index: Any, values: Any) -> Any:
        return rows.index_add(0, index, values) if ufunc is np.add else None


@contextlib.contextmanager
def _beneath_transforms(array: Any) -> Iterator[Any]:
    """Suspends `torch.func`, and gives the plain tensor. It has one more axis for each `vmap` over it."""
    while is_abstract(array):
        if torch._C._functorch.is_functionaltensor(array):
            torch._sync(array)
        array = torch._C._functorch.get_unwrapped(array)
    with torch._C._DisableFuncTorch():
        yield array
