"""All that a file can name. A name may be added here, but never removed or given another meaning.

No op in these lists touches a file, calls what it is handed, or makes a view that NumPy does not check.
"""

import collections
import importlib
import types
from typing import Any

import numpy as np

from symtrace.errors import FormatError
from symtrace.formats import names
from symtrace.ir.op import Op
from symtrace.primitives import custom, effects
from symtrace.primitives.ufunc_methods import UFUNC_METHODS
from symtrace.symbolic.scalars import SYM_TYPES

_TABLE = """
    set_attribute set_item set_contents append make_object print text.str text.repr text.ascii text.format
    text.str_format text.percent text.join text.equals is random.new scalar guard no_error cond while_loop
    fori_loop fork wait add:operator subtract:operator multiply:operator divide:operator
    floor_divide:operator remainder:operator power:operator bitwise_and:operator bitwise_or:operator
    bitwise_xor:operator left_shift:operator right_shift:operator equal:operator not_equal:operator
    less:operator less_equal:operator greater:operator greater_equal:operator negative:operator
    positive:operator absolute:operator invert:operator where clip round around angle sinc i0 fix isreal
    iscomplex isposinf isneginf nan_to_num isclose allclose array_equal array_equiv polyval astype
    astype:function copy copy:method scalar_of from_list tolist strides flag get_flat set_flat construct
    real imag nonzero flatnonzero argwhere compress extract union1d intersect1d setdiff1d setxor1d unique
    unique_values unique_counts unique_inverse unique_all bincount histogram delete insert triu_indices
    tril_indices transpose swapaxes matrix_transpose linalg.matrix_transpose moveaxis rollaxis expand_dims
    squeeze broadcast_to reshape ravel flatten flip broadcast_arrays diagonal linalg.diagonal
    lib.stride_tricks.sliding_window_view from_dlpack constant zeros ones empty full zeros_like ones_like
    empty_like full_like eye triu tril diagflat diag vander tri arange array asarray asanyarray
    ascontiguousarray asfortranarray einsum fft.fft fft.fft2 fft.fftn fft.ifft fft.ifft2 fft.ifftn
    fft.rfft fft.rfft2 fft.rfftn fft.irfft fft.irfft2 fft.irfftn fft.hfft fft.ihfft fft.fftshift
    fft.ifftshift fft.fftfreq fft.rfftfreq linspace logspace geomspace hanning hamming blackman bartlett
    kaiser indices meshgrid ix_ mgrid ogrid r_ c_ getitem setitem fill copyto item concatenate stack sum
    prod mean var std any all max min max:amax min:amin argmax argmin linalg.norm linalg.vector_norm
    linalg.matrix_norm linalg.inv linalg.cholesky linalg.det linalg.slogdet linalg.eigh linalg.eigvalsh
    linalg.matrix_power linalg.solve linalg.lstsq linalg.pinv linalg.qr linalg.svd linalg.svdvals
    linalg.matrix_rank linalg.cond linalg.multi_dot take take_along_axis choose select put put_along_axis
    putmask place fill_diagonal searchsorted digitize interp isin lexsort unravel_index matmul:linalg
    matmul:operator dot linalg.vecdot inner vdot tensordot linalg.tensordot kron cross linalg.cross
    convolve correlate trace linalg.trace tile repeat resize roll pad cumsum cumprod nancumsum nancumprod
    cumulative_sum cumulative_prod diff gradient unwrap sort argsort partition argpartition mvlgamma
    nansum nanprod nanmean nanvar nanstd nanmax nanmin nanargmax nanargmin count_nonzero median nanmedian
    percentile quantile nanpercentile nanquantile average trapezoid cov corrcoef
"""
_NUMPY = """
    amax amin array_split asarray_chkfinite atleast_1d atleast_2d atleast_3d block column_stack
    diag_indices diag_indices_from dsplit dstack ediff1d fliplr flipud fromiter histogram2d
    histogram_bin_edges histogramdd hsplit hstack identity in1d iscomplexobj isfortran isrealobj
    linalg.eig linalg.eigvals linalg.matmul linalg.outer linalg.tensorinv linalg.tensorsolve
    may_share_memory outer packbits poly polyadd polyder polydiv polyfit polyint polymul polysub ptp
    ravel_multi_index real_if_close require roots rot90 shares_memory size sort_complex split
    tril_indices_from trim_zeros triu_indices_from unpackbits unstack vsplit vstack
"""
_BY_MODULE = {
    "lib.scimath": "sqrt log log2 log10 logn power arccos arcsin arctanh",
    "polynomial.polynomial": (
        "polyval polyval2d polyfit polyder polyint polyroots polyvander polyadd polysub polymul"
    ),
    "polynomial.chebyshev": "chebval chebfit chebder chebint chebvander",
    "polynomial.legendre": "legval legfit legder legint legvander leggauss",
    "polynomial.hermite": "hermval hermfit hermgauss",
    "scipy.special": (
        "softmax log_softmax logsumexp comb perm factorial sinc polygamma zeta lambertw multigammaln"
    ),
    "scipy.fft": (
        "fft ifft fft2 ifft2 fftn ifftn rfft irfft rfft2 irfft2 rfftn irfftn hfft ihfft dct idct dst "
        "idst dctn idctn dstn idstn"
    ),
    "scipy.linalg": (
        "solve solve_triangular solve_banded solveh_banded solve_toeplitz inv det norm lstsq pinv "
        "pinvh cholesky cho_factor cho_solve lu lu_factor qr svd svdvals eig eigvals eigh eigvalsh "
        "expm sqrtm toeplitz circulant hankel block_diag null_space orth schur polar"
    ),
    "scipy.signal": (
        "convolve correlate convolve2d correlate2d fftconvolve oaconvolve lfilter filtfilt sosfilt "
        "sosfiltfilt butter firwin hilbert resample resample_poly decimate detrend savgol_filter "
        "medfilt welch periodogram find_peaks"
    ),
    "scipy.ndimage": (
        "convolve convolve1d correlate correlate1d gaussian_filter gaussian_filter1d uniform_filter "
        "uniform_filter1d median_filter minimum_filter maximum_filter sobel prewitt laplace zoom "
        "shift rotate map_coordinates label binary_erosion binary_dilation binary_opening "
        "binary_closing distance_transform_edt"
    ),
    "scipy.spatial.distance": "cdist pdist squareform euclidean cosine",
    "scipy.integrate": "trapezoid cumulative_trapezoid simpson cumulative_simpson",
    "scipy.stats": (
        "rankdata zscore entropy skew kurtosis moment sem iqr gmean hmean trim_mean median_abs_deviation"
    ),
    "ndarray": (
        "sort partition view byteswap conj conjugate round clip compress dot choose repeat take put "
        "trace nonzero searchsorted argsort argpartition cumsum cumprod diagonal squeeze"
    ),
    "builtins": "pow sum",
    "cmath": (
        "sqrt exp log log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh phase polar "
        "rect isnan isinf isfinite isclose"
    ),
    "math": "isclose fsum prod dist hypot frexp modf gcd lcm log sumprod fma nextafter",
}
OP_NAMES = frozenset(
    [
        *(_TABLE + _NUMPY).split(),
        "power:in place",
        *(f"{module}.{name}" for module, listed in _BY_MODULE.items() for name in listed.split()),
    ]
)

_DICTS = (dict, collections.OrderedDict, collections.defaultdict, collections.Counter)
CONTAINERS = (list, set, collections.deque, types.SimpleNamespace, *_DICTS)
CONSTRUCTED = (set, frozenset, range, collections.deque, *_DICTS, *SYM_TYPES.values())
FACTORIES = (None, bool, int, float, complex, str, list, dict, set, tuple)
FLAGS = (
    "c_contiguous",
    "f_contiguous",
    "contiguous",
    "fortran",
    "forc",
    "fnc",
    "owndata",
    "writeable",
    "aligned",
)
_CONSTANTS = (bool, int, float, complex, str, bytes, range, types.NoneType, types.EllipsisType)
_OF_PYTHONS_OWN = ("type", "id", "code_mark", "mapping_behind", "stored_items", "numpy.object_", "numpy.void")


def is_data(item: Any) -> bool:
    """Whether a constant may be handed to any op: nothing comes of calling it, or of looking into it."""
    if isinstance(item, type):
        is_python = item in (*FACTORIES, bytes, object, np.ndarray)
        return is_python or issubclass(item, (np.number, np.bool_, BaseException))
    if type(item) in (set, frozenset):
        return all(is_data(part) or (type(part) is tuple and all(map(is_data, part))) for part in item)
    is_special = item is names.OBJECTS["numpy.no_value"] or item is NotImplemented
    return type(item) in _CONSTANTS or is_special or isinstance(item, (np.generic, np.dtype, np.ufunc))


def object_named(name: str) -> Any:
    is_internal = name.startswith("types.") and name not in ("types.SimpleNamespace", "types.NoneType")
    if name not in names.OBJECTS or name in _OF_PYTHONS_OWN or is_internal:
        raise FormatError(f"it uses {name!r:.80}, which a file cannot hold.")
    return names.OBJECTS[name]


def op_named(key: str) -> Op:
    owner, _, last = key.rpartition(".")
    is_draw = owner in (f"random.{kind.__name__}" for kind in effects.GENERATORS)
    if not (key in OP_NAMES or is_draw or _is_ufunc(owner if last in UFUNC_METHODS else key)):
        raise FormatError(
            f"it uses the op {key!r:.80}, which this version of symtrace does not allow in a file. "
            "To save such a call, wrap it in an st.custom_op."
        )
    return names.op_named(key)


def _is_ufunc(key: str) -> bool:
    module, _, name = key.rpartition(".")
    if module not in ("", "scipy.special"):
        return False
    try:
        return type(vars(importlib.import_module(module or "numpy")).get(name)) is np.ufunc
    except ImportError:
        raise FormatError(f"it uses {key}. Install SciPy.") from None


def custom_op_named(name: str) -> Op:
    if (op := custom._by_name.get(name)) is None:
        raise FormatError(
            f"it uses the custom op {name!r}, which is not registered. "
            f"Register it first, with @st.custom_op({name!r})."
        )
    return op
