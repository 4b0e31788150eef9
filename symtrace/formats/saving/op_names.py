"""The ops that a file can name. A name may be added here, but never removed or given another meaning.

None touches a file or makes a view that NumPy does not check, and none is meant to call what it is handed.
"""

_TABLE = """
    raise select_object try list.length list.item list.item_is list.whole list.makes list.repeat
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
    percentile quantile nanpercentile nanquantile average trapezoid cov corrcoef frombuffer
    check in_range scatter stop_gradient strong_zero empty_filler
"""
_NUMPY = """
    amax amin array_split asarray_chkfinite atleast_1d atleast_2d atleast_3d block column_stack diag_indices
    diag_indices_from dsplit dstack ediff1d fliplr flipud fromiter histogram2d histogram_bin_edges
    histogramdd hsplit hstack identity in1d iscomplexobj isfortran isrealobj linalg.eig linalg.eigvals
    linalg.matmul linalg.outer linalg.tensorinv linalg.tensorsolve may_share_memory outer packbits poly
    polyadd polyder polydiv polyfit polyint polymul polysub ptp ravel_multi_index real_if_close require
    roots rot90 shares_memory size sort_complex split tril_indices_from trim_zeros triu_indices_from
    unpackbits unstack vsplit vstack array2string array_repr array_str binary_repr base_repr
    broadcast_shapes format_float_positional format_float_scientific row_stack polynomial.polyutils.trimcoef
"""
_BY_MODULE = {
    "testing": """
        assert_ assert_allclose assert_almost_equal assert_approx_equal assert_equal assert_array_almost_equal
        assert_array_almost_equal_nulp assert_array_equal assert_array_less
    """,
    **{
        f"scipy.stats.{name}": "pdf logpdf cdf logcdf sf logsf ppf isf"
        for name in ("norm", "lognorm", "t", "chi2", "f", "gamma", "beta", "expon", "uniform", "laplace")
    },
    **{
        f"scipy.stats.{name}": "pmf logpmf cdf logcdf sf logsf ppf isf"
        for name in ("bernoulli", "binom", "nbinom", "poisson")
    },
    "scipy.stats.multivariate_normal": "pdf logpdf",
    "lib.scimath": "sqrt log log2 log10 logn power arccos arcsin arctanh",
    "scipy.special": """
        softmax log_softmax logsumexp comb perm factorial sinc polygamma zeta lambertw multigammaln
        assoc_laguerre bernoulli diric euler factorial2 factorialk h1vp h2vp ivp jvp kvp yvp jn_zeros
        softplus stirling2 roots_legendre roots_chebyt roots_jacobi roots_laguerre roots_hermite
        roots_hermitenorm spherical_jn spherical_yn spherical_in spherical_kn
    """,
    "scipy.fft": """
        fft ifft fft2 ifft2 fftn ifftn rfft irfft rfft2 irfft2 rfftn irfftn hfft ihfft dct idct dst idst
        dctn idctn dstn idstn hfft2 ihfft2 hfftn ihfftn fftfreq rfftfreq fftshift ifftshift next_fast_len
        prev_fast_len fht ifht
    """,
    "scipy.linalg": """
        solve solve_triangular solve_banded solveh_banded solve_toeplitz inv det norm lstsq pinv pinvh
        cholesky cho_factor cho_solve lu lu_factor qr svd svdvals eig eigvals eigh eigvalsh expm sqrtm
        toeplitz circulant hankel block_diag null_space orth schur polar bandwidth cho_solve_banded
        cholesky_banded companion convolution_matrix cosm sinm tanm coshm sinhm tanhm dft diagsvd eig_banded
        eigvals_banded eigh_tridiagonal eigvalsh_tridiagonal expm_frechet fiedler hadamard helmert
        hessenberg hilbert ishermitian issymmetric khatri_rao ldl lu_solve matmul_toeplitz matrix_balance
        orthogonal_procrustes pascal qz rq solve_circulant solve_continuous_are solve_continuous_lyapunov
        solve_discrete_are solve_discrete_lyapunov solve_sylvester subspace_angles
    """,
    "scipy.signal": """
        convolve correlate convolve2d correlate2d fftconvolve oaconvolve lfilter filtfilt sosfilt
        sosfiltfilt butter firwin hilbert resample resample_poly decimate detrend savgol_filter medfilt
        welch periodogram find_peaks argrelmax argrelmin argrelextrema bessel bilinear buttord cheby1 cheby2
        ellip chirp coherence correlation_lags csd czt deconvolve envelope firls firwin2 freqz freqz_sos
        sosfreqz gausspulse group_delay hilbert2 iirfilter iirnotch iirpeak kaiserord lfilter_zi lfiltic
        lombscargle medfilt2d peak_prominences peak_widths savgol_coeffs sawtooth square sos2tf tf2sos
        tf2zpk zpk2sos zpk2tf sosfilt_zi spectrogram stft istft unit_impulse upfirdn wiener zoom_fft
    """,
    "scipy.ndimage": """
        convolve convolve1d correlate correlate1d gaussian_filter gaussian_filter1d uniform_filter
        uniform_filter1d median_filter minimum_filter maximum_filter sobel prewitt laplace zoom shift rotate
        map_coordinates label binary_erosion binary_dilation binary_opening binary_closing
        distance_transform_edt affine_transform binary_fill_holes binary_hit_or_miss binary_propagation
        black_tophat white_tophat center_of_mass distance_transform_cdt fourier_gaussian fourier_shift
        fourier_uniform gaussian_gradient_magnitude gaussian_laplace generate_binary_structure grey_closing
        grey_dilation grey_erosion grey_opening maximum minimum mean median sum sum_labels variance
        standard_deviation maximum_position minimum_position maximum_filter1d minimum_filter1d
        morphological_gradient percentile_filter rank_filter spline_filter spline_filter1d
    """,
    "scipy.spatial.distance": """
        cdist pdist squareform euclidean cosine braycurtis canberra chebyshev cityblock correlation hamming
        jaccard jensenshannon mahalanobis minkowski seuclidean sqeuclidean
    """,
    "scipy.integrate": "trapezoid cumulative_trapezoid simpson cumulative_simpson",
    "scipy.stats": """
        rankdata zscore entropy skew kurtosis moment sem iqr gmean hmean trim_mean median_abs_deviation
    """,
    "ndarray": """
        sort partition view byteswap conj conjugate round clip compress dot choose repeat take put trace
        nonzero searchsorted argsort argpartition cumsum cumprod diagonal squeeze
    """,
    "builtins": "pow sum",
    "cmath": """
        sqrt exp log log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh phase polar rect
        isnan isinf isfinite isclose
    """,
    "math": "isclose fsum prod dist hypot frexp modf gcd lcm log sumprod fma nextafter",
    "scipy.signal.windows": """
        get_window boxcar triang parzen bohman blackman nuttall blackmanharris flattop bartlett barthann
        hamming hann kaiser gaussian chebwin cosine exponential tukey taylor dpss lanczos
    """,
}
_SERIES = {
    "polynomial": "poly",
    "chebyshev": "cheb",
    "legendre": "leg",
    "hermite": "herm",
    "hermite_e": "herme",
    "laguerre": "lag",
}
_OF_A_SERIES = """
    val val2d val3d grid2d grid3d fit der int roots fromroots vander vander2d vander3d add sub mul mulx div
    pow companion gauss weight
"""
OP_NAMES = frozenset(
    [
        *(_TABLE + _NUMPY).split(),
        "power:in place",
        *(f"{module}.{name}" for module, listed in _BY_MODULE.items() for name in listed.split()),
        *(
            f"polynomial.{module}.{stem}{end}"
            for module, stem in _SERIES.items()
            for end in _OF_A_SERIES.split()
        ),
    ]
)
