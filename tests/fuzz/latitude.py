"""Notes when an eager call meets a value whose result the promise leaves open.

Programs wrap such operands in marks, as in `_sum(x).sum()`. The eager run calls the marks, and the traced
copy has none. So kernels are compared exactly wherever they have no latitude, and not at all elsewhere.
"""

import dataclasses
import math
import re

import numpy as np

MARKS = ("_sum", "_mean", "_dot", "_tie", "_sign", "_any", "_rounded")
_MARK = re.compile(rf"\b(?:{'|'.join(MARKS)})\(")


def without_marks(source):
    return _MARK.sub("(", source)


@dataclasses.dataclass
class Latitude:
    in_values: bool = False
    in_zero_signs: bool = False
    in_last_bits: bool = False
    in_other_libraries: bool = False
    in_small_elements: bool = False  # whose error may be that of the largest, as after a factorisation

    def marks(self):
        return {name: np.errstate(all="ignore")(getattr(self, name)) for name in MARKS}

    def _sum(self, terms):
        return self._mean(terms) if np.asarray(terms).dtype.kind in "fc" else terms

    def _mean(self, terms):
        self._require_exact_sums(np.asarray(terms), factors=1)
        return self._tie(terms)

    def _dot(self, factor):
        array = np.asarray(factor)
        self._require_exact_sums(array, factors=2)
        self.in_values |= not np.isfinite(array.astype(complex)).all()  # BLAS may skip 0 * inf
        self.in_zero_signs = True
        return factor

    def _tie(self, operand):
        array = np.asarray(np.asarray(operand).real)  # Of a 0-d array of objects, it may be the object.
        self.in_zero_signs |= array.dtype.kind == "f" and bool(np.signbit(array[array == 0]).any())
        return operand

    def _sign(self, operand):
        """The result depends on the sign of a zero or of a NaN."""
        array = np.asarray(operand)
        if array.dtype.kind in "fc":
            self.in_values |= bool(np.isnan(array).any() or (self.in_zero_signs and (array == 0).any()))
        return operand

    def _any(self, operand):
        """The op rounds in a way that depends on its operand's layout, which is open too."""
        self.in_values = True
        return operand

    def _rounded(self, operand):
        """Its last bit will show. Kernels must have NumPy's, but torch and ONNX have their own."""
        self.in_other_libraries = True
        return operand

    def _require_exact_sums(self, array, factors):
        """Sums are exact in any order if all terms lie on a grid whose largest sum fits the mantissa."""
        if array.dtype == object:  # Python adds huge ints exactly.
            return
        parts = np.abs(np.concatenate([array.real.ravel(), array.imag.ravel()]).astype(float))
        parts = parts[np.isfinite(parts) & (parts != 0)]
        if parts.size:
            grid = next((bits for bits in (0, 2, 4, 8) if not (parts * 2**bits % 1).any()), 64)
            needed = factors * (math.log2(parts.max()) + grid + 1) + math.log2(array.size)
            is_integral = array.dtype.kind not in "fc"
            narrowest = np.result_type(array.dtype, "f4") if is_integral else array.dtype
            self.in_values |= needed > np.finfo(narrowest).nmant
