"""JAX programs of many kinds. Each names its arguments by their shapes, as in `f32(4, 6)`."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import jax.scipy as jsp
import numpy as np
from jax import lax
from jax.experimental.ode import odeint
from jax.experimental.shard_alike import shard_alike
from jax.sharding import PartitionSpec as P

PROGRAMS = {}


@dataclass
class Program:
    function: object
    arguments: tuple  # Each makes an array from a numpy generator.
    tolerance: float
    mesh: dict | None  # Only where its meaning depends on the mesh.


def program(*arguments, tolerance=1e-4, mesh=None):
    def register(function):
        PROGRAMS[function.__name__] = Program(function, arguments, tolerance, mesh)
        return function

    return register


def normal(dtype, *shape):
    return lambda rng: rng.normal(size=shape).astype(dtype)


f32, f64 = partial(normal, "float32"), partial(normal, "float64")


def c64(*shape):
    return lambda rng: f32(*shape)(rng) + 1j * f32(*shape)(rng)


def below(limit, *shape):
    return lambda rng: rng.integers(0, limit, shape).astype("int32")


def adjoint(m):
    return jnp.conj(jnp.swapaxes(m, -1, -2))


def gradient_of(function, *arguments):
    everything = tuple(range(len(arguments)))
    return jax.value_and_grad(lambda *a: jnp.sin(function(*a)).sum(), everything)(*arguments)


# Networks


def convolve(x, w, strides=(1, 1), padding="SAME", **options):
    numbers = "NHWC", "HWIO", "NHWC"
    return lax.conv_general_dilated(x, w, strides, padding, dimension_numbers=numbers, **options)


@program(f32(6, 13, 11, 4), f32(3, 3, 4, 6), f32(3, 3, 1, 6), f32(2, 3, 3, 4), tolerance=1e-3)
def convnet(*arguments):
    def net(x, first, depthwise, grouped):
        x = convolve(x, first * 0.2)
        x = jax.nn.relu((x - x.mean((0, 1, 2))) * lax.rsqrt(x.var((0, 1, 2)) + 1e-5))
        x = x + convolve(x, depthwise * 0.2, feature_group_count=6, rhs_dilation=(2, 1))
        x = lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
        x = convolve(x, grouped * 0.2, (2, 1), "VALID", feature_group_count=2)
        return lax.reduce_window(x, 0.0, lax.add, (1, 2, 2, 1), (1, 1, 1, 1), "VALID") / 4

    return gradient_of(net, *arguments)


@program(f32(3, 7, 6, 4), f32(4, 3, 4, 5), tolerance=1e-3)
def upsampling(*arguments):
    def net(x, w):
        x = lax.conv_transpose(
            jnp.pad(x, ((0, 0), (1, 1), (2, 2), (0, 0)), "reflect"), w * 0.2, (2, 3), "SAME"
        )
        return jax.image.resize(x, (3, 11, 40, 5), "bilinear") + jax.image.resize(
            x, (3, 11, 40, 5), "nearest"
        )

    return gradient_of(net, *arguments)


@program(f32(2, 3, 9, 8, 7), f32(4, 3, 3, 2, 3), tolerance=1e-3)
def volume(*arguments):
    return gradient_of(lambda x, w: lax.conv(x, w * 0.2, (2, 1, 2), "SAME"), *arguments)


@program(f32(9, 6, 10), f32(10, 48), f32(12, 48), tolerance=1e-3)
def lstm(*arguments):
    def net(xs, w, u):
        def cell(state, x):
            i, f, g, o = jnp.split(0.3 * (x @ w + state[0] @ u), 4, axis=-1)
            c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            h = jax.nn.sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        start = (jnp.zeros((6, 12), "float32"),) * 2
        return lax.scan(cell, start, xs)[1] + lax.scan(cell, start, xs, reverse=True)[1]

    return gradient_of(net, *arguments)


@program(f32(4, 21, 6), f32(4, 21, 6), tolerance=1e-3)
def state_space(*arguments):
    def net(gate, x):
        def join(a, b):
            return a[0] * b[0], a[1] * b[0] + b[1]

        return lax.associative_scan(join, (jax.nn.sigmoid(gate), x), axis=1)[1]

    return gradient_of(net, *arguments)


@program(f32(22, 8), f32(8, 5), f32(5, 8, 12), tolerance=1e-3)
def sorted_experts(*arguments):
    def net(x, router, experts):
        gates, chosen = lax.top_k(jax.nn.softmax(x @ router), 2)
        order = jnp.argsort(chosen.ravel())
        sizes = jnp.bincount(chosen.ravel(), length=5).astype("int32")
        y = lax.ragged_dot(x[order // 2], experts * 0.3, sizes) * gates.ravel()[order, None]
        return jnp.zeros((22, 12), "float32").at[order // 2].add(y)

    return gradient_of(net, *arguments)


@program(f32(17, 6), f32(6, 6), below(17, 40), below(17, 40), tolerance=1e-3)
def graph_attention(x, w, senders, receivers):
    def net(x, w):
        scores = (x[senders] @ w * x[receivers]).sum(-1) * 0.2
        weights = jnp.exp(scores - jax.ops.segment_max(scores, receivers, 17)[receivers])
        weights /= jax.ops.segment_sum(weights, receivers, 17)[receivers]
        return jax.ops.segment_sum(weights[:, None] * x[senders], receivers, 17)

    return gradient_of(net, x, w)


@program(f32(2, 12, 6, 8), f32(2, 12, 2, 8), f32(2, 12, 2, 8), tolerance=1e-3)
def attention(*arguments):
    return gradient_of(
        partial(jax.nn.dot_product_attention, is_causal=True, local_window_size=5), *arguments
    )


@program(f32(11, 11), below(11, 3))
def beam_search(table, first):
    def step(state):
        i, scores, tokens = state
        options = scores[..., None] + jax.nn.log_softmax(table[tokens[..., i]])
        scores, best = lax.top_k(options.reshape(3, -1), 4)
        tokens = jnp.take_along_axis(tokens, best[..., None] // 11, axis=1)
        return i + 1, scores, tokens.at[..., i + 1].set(best % 11)

    tokens = jnp.zeros((3, 4, 7), "int32").at[..., 0].set(first[:, None])
    scores = jnp.broadcast_to(-jnp.arange(4, dtype="float32") * 9, (3, 4))
    return lax.while_loop(lambda s: (s[0] < 6) & (s[1].max() > -7), step, (0, scores, tokens))


# Solvers


@program(f32(19, 22), tolerance=1e-3)
def conjugate_gradients(b):
    def laplacian(u):
        p = jnp.pad(u, 1)
        return 4.1 * u - p[2:, 1:-1] - p[:-2, 1:-1] - p[1:-1, 2:] - p[1:-1, :-2]

    return jsp.sparse.linalg.cg(laplacian, b, tol=1e-6)[0]


@program(f32(17, 17))
def multigrid(u):
    def smooth(u):
        return u.at[1:-1, 1:-1].set((u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4)

    coarse = smooth(smooth(u)[::2, ::2])
    return smooth(u.at[::2, ::2].add(coarse).at[1::2, ::2].add((coarse[1:] + coarse[:-1]) / 2))


@program(f32(12, 15), tolerance=1e-3)
def spectral_flow(w):
    kx, ky = np.float32(np.fft.fftfreq(12)[:, None]), np.float32(np.fft.rfftfreq(15))

    def step(_, z):
        u = jnp.fft.irfft2(1j * ky * z / (kx**2 + ky**2 + 1), (12, 15))
        return 0.9 * z + 0.1 * jnp.fft.rfft2(u * jnp.fft.irfft2(1j * kx * z, (12, 15)))

    return lax.fori_loop(0, 3, step, jnp.fft.rfft2(w))


@program(f64(9, 10, 11))
def periodic_waves(u):
    def step(state, _):
        u, v = state
        v += 0.1 * (sum(jnp.roll(u, by, axis) for by in (1, -1) for axis in range(3)) - 6 * u)
        return (u + 0.1 * v, v), jnp.gradient(u, axis=1).max()

    return lax.scan(step, (u, 0 * u), length=4)


@program(f32(6, 3), tolerance=2e-3)
def adaptive_steps(y):
    return odeint(lambda y, t: jnp.sin(jnp.roll(y, 1, 0) * t) - y, y, jnp.float32([0, 0.5, 1]))


@program(c64(5, 14, 9), f32(6, 31), tolerance=1e-3)
def transforms(z, x):
    return (
        jnp.fft.fftshift(jnp.fft.fftn(z)),
        jnp.fft.ifft(z, 20, axis=1),
        jsp.fft.dct(x),
        jsp.signal.fftconvolve(x, x[:2, :5]),
        jsp.signal.convolve2d(x, x[:3, :3], "same"),
        jax.grad(lambda x: jnp.abs(jnp.fft.rfft(x)).sum())(x),
    )


# Linear algebra. Results are put in forms that do not depend on the method.


def dominant(a):
    return a + 2 * a.shape[-1] ** 0.5 * jnp.eye(a.shape[-1], dtype=a.dtype)


@program(f32(3, 70, 70), c64(9, 9), f32(3, 70, 4), tolerance=2e-3)
def cholesky(a, z, b):
    a = dominant(a @ adjoint(a))
    solved = gradient_of(lambda a, b: jsp.linalg.cho_solve((jnp.linalg.cholesky(a), True), b), a, b)
    return solved, jnp.linalg.cholesky(dominant(z @ adjoint(z)), upper=True)


@program(f32(2, 9, 9), c64(7, 7), f64(70, 70), f32(11, 6), f32(5, 80), tolerance=2e-3)
def lu(a, z, large, tall, wide):
    return (
        gradient_of(lambda a: jnp.linalg.inv(dominant(a)), a),
        jnp.linalg.slogdet(a),
        jnp.linalg.solve(z, z[::-1, :3]),
        [lax.linalg.lu(m) for m in (large, tall, wide)],
    )


@program(f32(2, 9, 6), c64(5, 7), f64(90, 70), tolerance=2e-3)
def qr(a, z, large):
    packed, scales = jnp.linalg.qr(z, "raw")
    reflected = [
        lax.linalg.ormqr(packed.mT, scales, z[:, :5], left=left, transpose=transpose)
        for left, transpose in ((True, True), (False, True), (False, False))
    ]
    return jnp.linalg.qr(a, "complete"), jnp.linalg.qr(z), jnp.linalg.qr(large), reflected


@program(f32(2, 9, 9), c64(6, 6), f64(33, 33), tolerance=2e-3)
def eigh(*matrices):
    def rebuilt(m):
        w, v = jnp.linalg.eigh(m + adjoint(m))
        return w, (v * jnp.tanh(w)[..., None, :]) @ adjoint(v)

    lower = jnp.linalg.eigh(matrices[0], symmetrize_input=False)[0]
    return [rebuilt(m) for m in matrices], lower


@program(f32(2, 9, 6), c64(5, 7), f64(8, 8), f32(9, 2), tolerance=2e-3)
def svd(a, z, square, b):
    def rebuilt(m):
        u, s, vh = jnp.linalg.svd(m, full_matrices=False)
        return s, (u * jnp.tanh(s)[..., None, :]) @ vh

    u, _, vh = jnp.linalg.svd(a)
    wholes = u @ adjoint(u), vh @ adjoint(vh)
    singular = rebuilt(jnp.outer(square[0], square[1]))
    return (
        [rebuilt(m) for m in (a, z, square)],
        wholes,
        singular,
        jnp.linalg.lstsq(a[0], b)[0],
        jnp.linalg.norm(z, 2),
    )


@program(f32(3, 4, 13), f32(4, 13, 2), f32(6, 6), tolerance=2e-3)
def banded_and_exponential(bands, b, a):
    low, high = bands[0].at[:, 0].set(0), bands[2].at[:, -1].set(0)
    return lax.linalg.tridiagonal_solve(low, bands[1], high, b), jsp.linalg.expm(a * 0.3)


# The rest of the library


@program(f32(7, 9), tolerance=1e-3)
def special_functions(x):
    s, positive, fraction = jsp.special, jnp.abs(x) + 0.5, jax.nn.sigmoid(x)
    return (
        [
            f(x)
            for f in (
                s.erf,
                s.erfc,
                s.i0e,
                s.i1e,
                s.log_ndtr,
                jnp.sinh,
                jnp.arcsinh,
                jnp.cbrt,
                jnp.sinc,
            )
        ],
        [f(positive) for f in (s.gammaln, s.digamma, s.exp1, partial(s.zeta, 2.5))],
        [f(fraction) for f in (s.erfinv, s.ndtri, jnp.arccos, jnp.arctanh, jnp.tan)],
        s.gammainc(positive, fraction),
        s.betainc(positive, positive[::-1], fraction),
        jnp.nextafter(x, fraction),
        jnp.frexp(x),
    )


@program(f32(9, 14), below(9, 23))
def ordering(x, n):
    return (
        jnp.sort(x, axis=0),
        jnp.argsort(n, descending=True),
        jnp.lexsort((x[0], n[:14])),
        jnp.median(x, axis=1),
        jnp.unique(n, size=9, return_counts=True),
        jnp.searchsorted(jnp.sort(x[0]), x),
        jnp.nonzero(x > 1, size=20),
        jnp.histogram(x, 5)[0],
        jnp.partition(x, 3)[:, 3],
        lax.approx_min_k(x, 3, recall_target=1.0),
        jnp.interp(x, jnp.sort(x[1]), x[2]),
    )


@program(f32(9, 14), below(9, 5, 3))
def indexing(x, n):
    return (
        [
            f(x, axis=1)
            for f in (lax.cummax, lax.cumlogsumexp, jnp.cumprod, partial(lax.cumsum, reverse=True))
        ],
        x.at[n].mul(2.0).at[n + 7, 1].max(0.5, mode="drop"),
        x.at[n - 3].get(mode="fill", fill_value=7),
        jax.vmap(lambda row, i: lax.dynamic_slice(row, (i,), (6,)))(x[:5], n[:, 0] * 2),
        jax.vmap(lambda row, i: lax.dynamic_update_slice(row, row[:4], (i,)))(x[:5], n[:, 1] * 2),
        [jnp.pad(x, ((2, 11), (0, 3)), mode) for mode in ("wrap", "edge", "symmetric")],
        jnp.diag(x, 2),
        jnp.kron(x[:3, :2], jnp.tril(x)),
        jnp.repeat(x, n[0].sum() % 3 + jnp.arange(9) % 2, axis=0, total_repeat_length=12),
        jnp.rot90(x)[::-3, 1::2],
    )


@program(f32(6, 40, 5), f32(6, 3, 5), below(45, 6))
def caches(cache, new, places):
    def update(cache, new, place):
        return lax.dynamic_update_slice(cache, new, (place, 0 * place))

    def crop(place):
        return lax.dynamic_slice(cache, (place % 7, place, place % 4), (2, 3, 2))

    numbers = lax.ScatterDimensionNumbers((1, 2), (0,), (0, 1))
    starts = jnp.stack([places % 2, places - 3], axis=1)
    narrow = cache > 0, (cache * 99).astype("int16"), cache.astype("float8_e5m2")
    return (
        jax.vmap(update)(cache, new, places),
        jax.vmap(crop)(places),
        lax.scatter_add(cache, starts, new, numbers, mode="drop"),
        [(x[1, places] + x[:, places[0]]).astype("float32") for x in narrow],
    )


@program(c64(1680), f32(2, 1680), tolerance=1e-3)
def long_rows(z, x):
    few = jnp.argsort(jnp.round(x * 2))[:, 1:5], lax.approx_max_k(x, 3, recall_target=1.0)
    return jnp.fft.fft(z), jnp.fft.irfft(jnp.fft.rfft(x)[:, ::-1]), few


@program(f32(9, 14))
def reducers(x):
    def further(a, b):
        return lax.cond(abs(a) > abs(b), lambda: a, lambda: b)

    rows = jnp.int32([1, 2, 2])
    return (
        lax.reduce(x, np.float32(0), further, (1,)),
        lax.reduce(x, np.float32(-np.inf), jnp.logaddexp, (0,)),
        x.at[rows].apply(jnp.sin),
        lax.reduce_window(jnp.pad(x, 2), 0.0, lax.add, (3, 2), (2, 1), "SAME"),
        jnp.sort(x + 1j * x[::-1]),
    )


@program(below(99, 2), tolerance=1e-3)
def sampling(seeds):
    def draw(key):
        r = jax.random
        return (
            r.normal(key, (7, 9), "float32"),
            r.randint(key, (5, 6), 0, 100),
            r.permutation(key, 19),
            r.categorical(key, jnp.zeros((6, 5), "float32")),
            r.gamma(key, 2.0, (7,), "float32"),
            r.truncated_normal(key, -1, 2, (7,), "float32"),
            jax.vmap(partial(r.bernoulli, shape=(4,)))(r.split(key, 3)),
        )

    return [draw(jax.random.key(seeds[0], impl=impl)) for impl in ("threefry2x32", "rbg")]


@program(f32(8, 12), below(3, 8))
def control(x, n):
    branches = jnp.sort, lambda x: jnp.flip(x, 0), lambda x: x @ (x.T @ x) / 9

    def halve(row):
        return lax.while_loop(lambda r: jnp.abs(r).max() > 0.3, lambda r: r / 2, row)

    return (
        gradient_of(
            lambda x: lax.fori_loop(0, 3, lambda i, x: lax.switch(n[i], branches, x), x), x
        ),
        jax.vmap(lambda i, row: lax.cond(i > 0, halve, jnp.cumsum, row))(n, x),
        lax.map(jnp.argmin, x, batch_size=3),
    )


@program(f32(8, 12), below(256, 6, 8), tolerance=2e-2)
def narrow_types(x, n):
    def product(dtype, **options):
        y = (x * 2).astype(dtype)
        return lax.dot(y, y.T, **options).astype("float32")

    presets = lax.DotAlgorithmPreset
    return (
        [
            product(t, preferred_element_type="float32")
            for t in ("bfloat16", "float16", "float8_e4m3fn", "float8_e5m2")
        ],
        product("int8", preferred_element_type="int32"),
        [
            product("float32", precision=p)
            for p in (presets.BF16_BF16_F32, presets.F32_F32_F32, "high")
        ],
        (n.astype("int4") * 3).astype("int32"),
        jnp.unpackbits(n.astype("uint8"), axis=0),
        jnp.packbits(x > 0),
        n.astype("uint8").view("uint32"),
        lax.reduce_precision(x, 5, 2),
    )


@program(f32(8, 12))
def ordered_by_tokens(x):
    token = lax.after_all(lax.create_token(), lax.create_token())
    y, _ = jax.jit(lambda x, token: (x * 2, lax.after_all(token)))(x, token)
    return lax.optimization_barrier((y, x + 1)), lax.empty((3, 4), "float32").at[:].set(x[:3, :4])


# Programs that name the mesh's axes

GRID = {"a": 2, "b": 3}


@program(f32(12, 18), mesh=GRID)
def collectives(x):
    @partial(jax.shard_map, in_specs=P("a", "b"), out_specs=P("a", "b"), check_vma=False)
    def each(x):
        return (
            lax.psum(x, ("b", "a")) + lax.pmax(x, "b") + lax.pmin(x, "a"),
            lax.all_gather(x, ("b", "a"), axis=1, tiled=True),
            lax.all_gather(x, "b"),
            lax.psum_scatter(x, "b", scatter_dimension=1, tiled=True),
            lax.all_to_all(x, ("a", "b"), 0, 1, tiled=True),
            lax.ppermute(x, "b", [(0, 2), (2, 1)]) * lax.axis_index(("b", "a")),
            lax.psum(x > 0, "b"),
            lax.psum(x * 1j, "a"),
        )

    return each(x)


@program(f32(12, 18), mesh={"a": 6})
def collectives_in_groups(x):
    @partial(jax.shard_map, in_specs=P("a"), out_specs=P("a"), check_vma=False)
    def each(x):
        return [
            (
                lax.all_gather(x, "a", axis_index_groups=groups),
                lax.all_to_all(x, "a", 1, 0, tiled=True, axis_index_groups=groups),
                lax.psum_scatter(x, "a", scatter_dimension=1, tiled=True, axis_index_groups=groups),
            )
            for groups in ([[0, 1, 2], [3, 4, 5]], [[0, 3], [1, 4], [2, 5]], [[5, 0, 2], [1, 4, 3]])
        ]

    return each(x)


@program(f32(12, 18), mesh=GRID)
def groups_on_paths_of_their_own(x):
    @partial(jax.shard_map, in_specs=P("a", "b"), out_specs=P("a", "b"), check_vma=False)
    def each(x):
        row = lax.axis_index("a")
        x = lax.cond(row == 0, lambda x: lax.psum(x, "b"), jnp.sin, x)
        x = lax.fori_loop(0, 3 * row, lambda _, x: x - lax.pmean(x * x, "b") / 4, x)
        return x + lax.psum(x, "a")

    return each(x)


@program(f32(4, 6, 10), f32(3, 10, 10), mesh=GRID, tolerance=1e-3)
def pipeline(*arguments):
    @partial(
        jax.shard_map, in_specs=(P(), P("b")), out_specs=P(), axis_names={"b"}, check_vma=False
    )
    def net(batches, w):
        def tick(held, x):
            y = jnp.tanh(jnp.where(lax.axis_index("b") == 0, x, held) @ w[0] * 0.3)
            return lax.ppermute(lax.with_sharding_constraint(y, P("a")), "b", [(0, 1), (1, 2)]), y

        return lax.psum(lax.scan(tick, 0 * batches[0], batches)[1], "b")

    return gradient_of(net, *arguments)


@program(f32(12, 18), mesh=GRID)
def nested_maps(x):
    @partial(jax.shard_map, in_specs=P(None, "b"), out_specs=P(None, "b"), axis_names={"b"})
    def inner(x):
        return x - lax.pmean(x, ("a", "b"))

    return jax.shard_map(
        lambda x: jnp.sort(inner(x)), in_specs=P("a"), out_specs=P("a"), axis_names={"a"}
    )(x)


@program(f32(12, 18), f32(12, 18), mesh=GRID)
def sharding_groups(x, y):
    x, y = shard_alike(lax.with_sharding_constraint(x, P("b", P.UNCONSTRAINED)) * 2, y + 1)
    return x.T @ y, lax.with_sharding_constraint(y, P(P.UNCONSTRAINED, ("b", "a")))
