"""The operations of each family of the sweep."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from . import bounds
from .cases import WRITABLE, Operand, Operation

NORMAL = "torch.randn({shape}).mul(4096).round().div(4096)"  # none is so small that a device may flush it
POSITIVE = "torch.randint(1024, 4097, {shape}).div(8192)"  # each square, and the longest sum, is in fp16's range
QUARTERS = "torch.randint(-4, 5, {shape}).div(4)"
SIGNS = "torch.randint(-1, 2, {shape})"
# Fused attention kernels load 16 bytes at a time, and some stop the process if a row starts elsewhere.
ROWS_ALIGNED = ("plain", "swapped", "packed", "offset", "transposed")


def normal(shape: str) -> Operand:
    return Operand(shape, NORMAL)


def signs(shape: str) -> Operand:
    return Operand(shape, SIGNS)


def whole(shape: str) -> Operand:
    """Return whole numbers so small or so few that their sum is exact. Expanding would undo the thinning."""
    return Operand(shape, "torch.randint({range}, {shape}){to_exact}", WRITABLE)


def changed(shape: str, values: str = NORMAL) -> Operand:
    return Operand(shape, values, WRITABLE)


def unwritten(shape: str) -> Operand:
    return changed(shape, "torch.full({shape}, torch.nan)")


def index(shape: str, below: str) -> Operand:
    return Operand(shape, f"torch.randint({{{below}}}, {{shape}})", is_float=False)


def mask(shape: str) -> Operand:
    return Operand(shape, "torch.rand({shape}) < 0.5", is_float=False)


def into(operation: Operation, shape: str) -> Operation:
    """Return the operation with `out=`. Its code must end in the call."""
    return replace(
        operation,
        name=f"{operation.name} with out=",
        code=f"{operation.code[:-1]}, out=out)",
        operands={**operation.operands, "out": unwritten(shape)},
        reference=operation.reference or operation.code,
        writes="out",
    )


def gradient(operation: Operation, of: str, g: Operand, **changes: Any) -> Operation:
    """Return the operation's backward pass, from the gradient `g` of its result to that of one operand."""
    operands = {**operation.operands, **changes.pop("operands", {}), "g": g}
    name = f"the gradient of {operation.name} for {of}"
    return replace(operation, name=name, operands=operands, gradient_of=of, is_repeatable=False, **changes)


def _products() -> list[Operation]:
    def product(name: str, code: str, a: str, b: str, c: Operand | None = None, **more: Any) -> Operation:
        operands = {"a": whole(a), "b": signs(b), **({"c": c} if c else {})}
        sizes = "".join(letter for letter in "zmnk" if letter in a + b)
        largest = " * ".join(sizes.replace("k", "") or "1")
        return Operation(
            name, code, operands, sizes, **{"terms": "k" if "k" in sizes else "1", **more}, largest=largest
        )

    mm = product("mm", "torch.mm(a, b)", "m, k", "k, n")
    bmm = product("bmm", "torch.bmm(a, b)", "z, m, k", "z, k, n")
    mv = product("mv", "torch.mv(a, b)", "m, k", "k")
    addmm = product("addmm", "torch.addmm(c, a, b)", "m, k", "k, n", signs("n"), reference="c + a @ b")
    linear = product("linear", "F.linear(a, b, c)", "z, m, k", "n, k", signs("n"), reference="a @ b.mT + c")
    scaled = {"reference": "2 * c + 0.5 * (a @ b)", "writes": "c"}
    ignored: dict[str, Any] = {"reference": "a @ b"}  # torch promises that with beta=0, NaN in c does not matter
    batches = ("z, m, k", "z, k, n", unwritten("z, m, n"))
    baddbmm = product("baddbmm with beta=0", "torch.baddbmm(c, a, b, beta=0)", *batches, **ignored)
    return [
        *(mm, into(mm, "m, n"), bmm, into(bmm, "z, m, n"), mv, into(mv, "m"), addmm, into(addmm, "m, n"), linear),
        product("linear without a bias", "F.linear(a, b)", "z, m, k", "n, k", reference="a @ b.mT"),
        product("matmul", "a @ b", "z, 2, m, k", "z, 1, k, n"),
        product("dot", "torch.dot(a, b)", "k", "k", reference="(a * b).sum()"),
        product("addmm_", "c.addmm_(a, b, beta=2, alpha=0.5)", "m, k", "k, n", changed("m, n", SIGNS), **scaled),
        product(
            "baddbmm_", "c.baddbmm_(a, b, beta=2, alpha=0.5)", "z, m, k", "z, k, n", changed("z, m, n", SIGNS), **scaled
        ),
        product("addmm with beta=0", "torch.addmm(c, a, b, beta=0)", "m, k", "k, n", unwritten("m, n"), **ignored),
        *(baddbmm, into(baddbmm, "z, m, n")),
        gradient(linear, "a", whole("z, m, n"), terms="n"),
        gradient(linear, "b", whole("z, m, n"), terms="z * m", operands={"a": signs("z, m, k")}),
        gradient(linear, "c", whole("z, m, n"), terms="z * m"),
    ]


def _attention() -> list[Operation]:
    few = "torch.randint(1, 5, {shape}).div(4){to_few}"  # an output then rests on a few keys, so each one matters
    operands = {
        "q": Operand("z, h, m, e", QUARTERS, ROWS_ALIGNED),
        "k": Operand("z, h, n, e", QUARTERS, ROWS_ALIGNED),
        "v": Operand("z, h, n, e", few, ROWS_ALIGNED),
    }
    options = {"e": (8, 64, 64, 64, 16, 32, 40, 72, 80, 96, 128, 160, 256, 512, 1, 7, 33, 264), "h": (1, 2, 3, 12)}
    scores = "q @ k.mT * {e} ** -0.5"
    hidden = f"({scores}).masked_fill({{}}, -torch.inf)".replace("{e}", "{{e}}").format

    def attention(name: str, arguments: str, masked: str, **more: Operand) -> Operation:
        return Operation(
            name,
            f"F.scaled_dot_product_attention(q, k, v{arguments})",
            {**operands, **more},
            "zmn",
            "p @ v",
            bounds.attention,
            terms="n",
            options=options,
            largest="4 * z * h * m * n",  # the bounds pass over the scores several times
            step=f"p = {masked}.softmax(-1)",
            since=(2, 0),
        )

    plain = attention("attention", "", f"({scores})")
    causal = attention("causal attention", ", is_causal=True", hidden("torch.ones({m}, {n}).triu(1) > 0"))
    square = replace(
        attention("causal self-attention", ", is_causal=True", hidden("torch.ones({n}, {n}).triu(1) > 0")),
        operands={**operands, "q": replace(operands["q"], shape="z, h, n, e")},
        sizes="zn",
        largest="4 * z * h * n * n",
    )
    # No row is wholly masked, since releases differ on what that gives.
    padding = Operand("z, 1, 1, n", "torch.arange({n}) >= torch.randint({n}, ({z}, 1, 1, 1))", ("plain",), False)
    holes = Operand("m, n", "torch.rand({shape}).index_fill(1, torch.tensor(0), 1) > 0.5", ("plain",), False)
    added = Operand("z, h, m, n", QUARTERS, ("plain", "expanded"))
    lowest = Operand(
        "z, 1, m, n", "torch.rand({shape}).index_fill(3, torch.tensor(0), 1).le(0.5).mul(-65504)", ("plain",)
    )
    masked = attention("attention with a mask", ", attn_mask=w", hidden("~w"), w=holes)
    written_out = replace(plain, name="attention written out", code=f"({scores}).softmax(-1) @ v", since=(1, 13))
    by_operand = {
        "q": bounds.attention_query_gradient,
        "k": bounds.attention_key_gradient,
        "v": bounds.attention_value_gradient,
    }
    return [
        *(plain, causal, square, masked, written_out),
        attention("attention with padding", ", attn_mask=w", hidden("~w"), w=padding),
        attention("attention with an added mask", ", attn_mask=w", f"({scores} + w)", w=added),
        attention("attention with a mask of fp16's lowest number", ", attn_mask=w", f"({scores} + w)", w=lowest),
        *(
            gradient(one, name, replace(one.operands["q"], values=few), bound=bound)
            for one in (square, masked)
            for name, bound in by_operand.items()
        ),
    ]


def _softmax() -> list[Operation]:
    x = {"x": Operand("z, m, n", NORMAL + ".mul({gain})")}
    along: dict[str, Any] = {"terms": "(z, m, n)[dim]", "options": {"dim": (2, 2, 1, 0), "gain": (1, 4, 64)}}
    along["is_repeatable"] = True
    unequal = {"x": replace(x["x"], layouts=WRITABLE)}  # torch stores the sum, and 65,537 ones overflow fp16
    log_sum = "x.logsumexp({dim}, True)"
    softmax = Operation(
        "softmax", "torch.softmax(x, {dim})", x, "zmn", f"(x - {log_sum}).exp()", bounds.softmax, **along
    )
    loss = Operation(
        "cross_entropy",
        'F.cross_entropy(x, i, ignore_index=-1, reduction="none")',
        {"x": normal("m, n"), "i": Operand("m", "torch.randint(-1, {n}, {shape})", is_float=False)},
        "mn",
        "(x.logsumexp(1) - x[range({m}), i]) * (i >= 0)",
        bounds.loss,
        terms="n",
        options={"dim": (1,)},
    )
    return [
        *(softmax, into(softmax, "z, m, n"), loss),
        Operation("log_softmax", "x.log_softmax({dim})", x, "zmn", f"x - {log_sum}", bounds.log_softmax, **along),
        Operation(
            "log_softmax far from zero",
            "x.log_softmax({dim})",
            {"x": Operand("z, m, n", "torch.randint(8, {shape}).sub({far})")},
            "zmn",
            f"x - {log_sum}",
            bounds.shifted_log_softmax,
            **{**along, "options": {"dim": (2, 1)}},
        ),
        Operation("logsumexp", log_sum, unequal, "zmn", "x.exp().sum({dim}, True).log()", bounds.log_sum, **along),
        gradient(softmax, "x", normal("z, m, n"), bound=bounds.softmax_gradient),
        gradient(loss, "x", normal("m"), bound=bounds.loss_gradient),
    ]


def _layer_norm() -> list[Operation]:
    formula = "(x - x.mean(-1, True)) / (x.var(-1, False, True) + 1e-5).sqrt()"
    x = {"x": normal("z, m, n")}
    bare = Operation("layer_norm without weights", "F.layer_norm(x, [{n}])", x, "zmn", formula, bounds.layer_norm)
    bare = replace(bare, is_repeatable=True)
    norm = replace(
        bare,
        name="layer_norm",
        code="F.layer_norm(x, [{n}], w, b)",
        operands={**x, "w": normal("n"), "b": normal("n")},
        reference=f"{formula} * w + b",
    )
    halves = [
        replace(bare, name=f"layer_norm with only {name}", code=code, operands={**x, name: normal("n")}, reference=y)
        for name, code, y in (
            ("w", "F.layer_norm(x, [{n}], w)", f"{formula} * w"),
            ("b", "F.layer_norm(x, [{n}], None, b)", f"{formula} + b"),
        )
    ]
    few = Operand("z, m, n", SIGNS + "{to_few}", WRITABLE)
    return [
        *(norm, bare, *halves),
        gradient(norm, "x", normal("z, m, n"), bound=bounds.layer_norm_gradient),
        gradient(norm, "w", few, bound=bounds.layer_norm_weight_gradient, terms="z * m"),
        gradient(norm, "b", whole("z, m, n"), bound=bounds.exact, terms="z * m"),
    ]


def _reductions() -> list[Operation]:
    def along(name: str, code: str, x: Operand, reference: str = "", bound: Any = bounds.exact) -> Operation:
        options = {"dim": (2, 1, 0)}
        return Operation(name, code, {"x": x}, "zmn", reference, bound, "(z, m, n)[dim]", options, is_repeatable=True)

    exact = whole("z, m, n")
    any_size = normal("z, m, n")
    positive = Operand("z, m, n", POSITIVE)
    total = along("sum", "torch.sum(x, {dim})", exact)
    cumsum = along("cumsum", "torch.cumsum(x, {dim})", exact)
    largest = "x.amax({dim}, True)"
    ordered = "x.sort({dim}).values"
    root = "x.square().sum({dim}).sqrt()"
    return [
        *(total, into(total, "*(z, m, n)[:dim], *(z, m, n)[dim + 1 :]"), cumsum, into(cumsum, "z, m, n")),
        Operation("sum of all", "x.sum()", {"x": exact}, "zmn", terms="z * m * n"),
        Operation("sum over two dimensions", "x.sum((0, 2))", {"x": exact}, "zmn", terms="z * n"),
        Operation("max of all", "x.max()", {"x": any_size}, "zmn"),
        along("sum of one sign", "x.sum({dim})", positive, bound=bounds.of_one_sign),
        along("mean", "x.mean({dim})", positive, bound=bounds.of_one_sign),
        along("vector_norm", "torch.linalg.vector_norm(x, dim={dim})", positive, root, bounds.of_one_sign),
        along("var", "x.var({dim}, False)", any_size, "x.square().mean({dim}) - x.mean({dim}) ** 2", bounds.variance),
        along("amax", largest, any_size, "x.max({dim}, True).values"),
        along("min", "x.min({dim}).values", any_size, "x.amin({dim})"),
        # By its value, since a tie may go either way.
        along("argmax", "x.gather({dim}, x.argmax({dim}, True))", any_size, largest),
        along("topk", "x.topk(min(5, x.size({dim})), {dim}).values", any_size),
        Operation(
            "topk with out=",
            "torch.topk(x, len(out), out=(out, x.new_empty(0, dtype=torch.long)))",
            {"x": normal("n"), "out": unwritten("min(5, n)")},
            "n",
            "x.sort(descending=True).values[:5]",
            writes="out",
        ),
        along("sort", ordered, any_size),
        # Gathered on the host, so that a fault of the device's gather is not blamed on sort.
        along("the order of sort", "x.cpu().gather({dim}, x.sort({dim}).indices.cpu())", any_size, ordered),
    ]


def _indexing() -> list[Operation]:
    def moving(name: str, code: str, sizes: str, reference: str = "", **operands: Operand) -> Operation:
        return Operation(name, code, operands, sizes, reference, largest="k * n" if "k" in sizes else "1")

    def adding(name: str, code: str, i: str, reference: str) -> Operation:
        operands = {"x": changed("m, n", SIGNS), "i": index(i, "m"), "a": whole("k, n")}
        return Operation(name, code, operands, "mnk", reference, terms="k", writes="x")

    def changing(name: str, code: str, reference: str, **operands: Operand) -> Operation:
        return Operation(name, code, {"x": changed("m, n"), **operands}, "mn", reference, writes="x")

    x = normal("m, n")
    embedding = moving("embedding", "F.embedding(i, x)", "mnk", "x[i]", x=x, i=index("k", "m"))
    select = moving("index_select", "torch.index_select(x, 0, i)", "mnk", "x[i]", x=x, i=index("k", "m"))
    gather = moving("gather", "torch.gather(x, 0, i)", "mnk", "x[i, range({n})]", x=x, i=index("k, n", "m"))
    cat = moving("cat", "torch.cat([x, a])", "mnk", x=x, a=normal("k, n"))
    triangle = replace(moving("tril", "torch.tril(x, {d})", "zmn", x=normal("z, m, n")), options={"d": (0, 1, -1)})
    order = Operand("m", "torch.randperm({m})", ("plain",), is_float=False)
    return [
        *(embedding, select, into(select, "k, n"), gather, into(gather, "k, n"), cat, into(cat, "m + k, n")),
        *(triangle, into(triangle, "z, m, n")),
        gradient(embedding, "x", whole("k, n"), terms="k"),
        moving("x[i]", "x[i]", "mnk", "x.index_select(0, i)", x=x, i=index("k", "m")),
        moving("x[:, i]", "x[:, i]", "mnk", "x.index_select(1, i)", x=normal("n, m"), i=index("k", "m")),
        moving("x[mask]", "x[w]", "mn", x=x, w=mask("m, n")),
        moving("where", "torch.where(w, x, a)", "mn", "x * w + a * ~w", x=x, a=x, w=mask("m, n")),
        moving("cat of columns", "torch.cat([x, a], 1)", "mnk", x=normal("n, m"), a=normal("n, k")),
        moving("contiguous", "x.contiguous()", "zmn", x=normal("z, m, n")),
        moving("a copy to the host", "x", "zmn", x=normal("z, m, n")),
        adding("index_add_", "x.index_add_(0, i, a)", "k", "x.index_put([i], a, True)"),
        adding("index_put_", "x.index_put_([i], a, accumulate=True)", "k", "x.index_add(0, i, a)"),
        adding("scatter_add_", "x.scatter_add_(0, i, a)", "k, n", "x.scatter_add(0, i, a)"),
        changing("index_copy_", "x.index_copy_(0, i, a)", "a[i.argsort()]", i=order, a=x),
        changing("x[i] = a", "x[i] = a", "a[i.argsort()]", i=order, a=x),
        changing("masked_fill_", "x.masked_fill_(w, 7)", "x * ~w + 7 * w", w=mask("m, n")),
        changing("copy_", "x.copy_(a)", "a", a=x),
        changing("a copy from the host", "x.copy_(a.cpu())", "a", a=x),
    ]


def _convolution() -> list[Operation]:
    thin = Operand("", SIGNS + "{to_convolution}", WRITABLE)
    # No filter is 5x5: cuDNN may take Winograd's F(9x9, 5x5) for it, whose rounding nears a whole term even in fp32.
    options = {"r": (1, 3, 3, 2, 4, 7), "s": (1, 1, 2, 3), "p": (0, 1, 3), "d": (1, 1, 1, 2), "u": (1, 1, 1, 2, 3, 32)}
    arguments = "stride={s}, padding={p}, dilation={d}, groups={u}"

    def convolution(sides: str, channels: str = "c") -> list[Operation]:
        """Return a convolution and its gradients. `sides` are the output's, before any stride or padding."""
        rank = len(sides)
        results = [f"({side} - 1 + 2 * p) // s + 1" for side in sides]
        x = changed(f"z, {channels} * u, " + ", ".join(f"{side} + d * (r - 1)" for side in sides), SIGNS)
        w = replace(thin, shape=f"o * u, {channels}" + ", r" * rank)
        g = changed(f"z, o * u, {', '.join(results)}", SIGNS)
        positions = " * ".join(f"({one})" for one in results)
        forward = Operation(
            f"conv{rank}d" if channels == "c" else f"depthwise conv{rank}d",
            f"F.conv{rank}d(x, w, b, {arguments})",
            {"x": x, "w": w, "b": changed("o * u", SIGNS)},
            f"zo{sides}{channels.strip('1')}",
            bound=bounds.convolution,
            terms=f"{channels} * r ** {rank}",
            options=options if channels == "c" else {**options, "u": (2, 3, 8, 32, 33)},
            largest=f"z * u * {positions} * max(o, {channels} * r ** {rank} // 4)",  # float64 unfolds the input
        )
        by_weight = {"terms": f"z * {positions}"}
        return [
            forward,
            gradient(forward, "x", g, terms=f"o * r ** {rank}"),
            gradient(forward, "w", replace(g, values=thin.values), **by_weight),
        ]

    transposed = Operation(
        "conv_transpose2d",
        "F.conv_transpose2d(x, w, stride={s}, groups={u})",
        {"x": changed("z, c * u, m, n", SIGNS), "w": replace(thin, shape="c * u, o, r, r")},
        "zcomn",
        bound=bounds.convolution,
        terms="c * r * r",
        options={name: options[name] for name in "rsu"},
        largest="z * o * u * m * n * max(r, s) ** 2",
    )
    planar = convolution("mn")
    # As the first layer of a network for images, where channels-last is the usual other layout.
    usual = {name: replace(one, layouts=("channels-last",)) for name, one in planar[0].operands.items()}
    few_channels = {**options, "c": (1, 3), "u": (1,)}
    first = replace(planar[0], name="conv2d of an image", operands=usual, sizes="zomn", options=few_channels)
    return [*planar, first, *convolution("mn", "1"), *convolution("n"), *convolution("kmn"), transposed]


def _elementwise() -> list[Operation]:
    kinds = {"a": normal("m, n"), "b": Operand("m, n", POSITIVE + ".add(1)")}
    kinds["g"] = Operand("m, n", QUARTERS)  # AdamW stores its square, which must not be flushed

    def update(name: str, code: str, reference: str, uses: str = "", **more: Any) -> Operation:
        operands = {"x": changed("m, n"), **{one: kinds[one] for one in uses}}
        return Operation(
            name, code, operands, "mn", reference, bounds.elementwise, writes="x", is_repeatable=True, **more
        )

    def adamw(name: str, flag: str) -> Operation:
        settings = f"lr=0.5, betas=(0.5, 0.75), eps=0.125, weight_decay=0.5, {flag}"
        code = f"x.grad = g\ntorch.optim.AdamW([x], {settings}).step()"
        return update(name, code, "0.75 * x - 0.5 * g / (g.abs() + 0.125)", "g")

    fused = adamw("fused AdamW", "fused=True")
    dense = {name: replace(one, layouts=("plain", "offset", "misaligned")) for name, one in fused.operands.items()}
    gelu = Operation(
        "gelu",
        'F.gelu(x, approximate="tanh")',
        {"x": normal("m, n")},
        "mn",
        "x / 2 * (1 + torch.tanh((2 / torch.pi) ** 0.5 * (x + 0.044715 * x**3)))",
        bounds.elementwise,
        is_repeatable=True,
    )
    add = Operation("add", "torch.add(x, a)", {"x": normal("m, n"), "a": normal("n")}, "mn", "", bounds.elementwise)
    return [
        *(gelu, gradient(gelu, "x", Operand("m, n", QUARTERS)), add, into(add, "m, n")),
        replace(add, name="mul by a number on the host", code="torch.mul(x, a.cpu()[-1])"),
        update("zero_", "x.zero_()", "x * 0"),
        update("mul_", "x.mul_(0.75)", "x * 0.75"),
        update("div_", "x.div_(b)", "x / b", "b"),
        update("sqrt_", "x.abs_().sqrt_()", "x.abs() ** 0.5"),
        update("clamp_", "x.clamp_(-0.5, 1)", "x.clamp(-0.5, 1)"),
        update("add_", "x.add_(a, alpha=-0.5)", "x - a / 2", "a"),
        update("lerp_", "x.lerp_(a, 0.25)", "0.75 * x + 0.25 * a", "a"),
        update("addcmul_", "x.addcmul_(a, b, value=0.5)", "x + a * b / 2", "ab"),
        update("addcdiv_", "x.addcdiv_(a, b, value=-0.5)", "x - a / b / 2", "ab"),
        adamw("AdamW", "foreach=False"),
        adamw("foreach AdamW", "foreach=True"),
        replace(fused, operands=dense, since=(2, 4)),
    ]


FAMILIES = {
    "products": _products(),
    "attention": _attention(),
    "softmax": _softmax(),
    "layer-norm": _layer_norm(),
    "reductions": _reductions(),
    "indexing": _indexing(),
    "convolution": _convolution(),
    "elementwise": _elementwise(),
}
OPERATIONS = {operation.name: operation for family in FAMILIES.values() for operation in family}

# Those that treat each row of the first dimension alone, with the operands to repeat and the sizes of one tile.
# A tile has 7 rows, so an offset that wraps at a power of two lands on other values.
TILED: list[tuple[str, str, dict[str, int]]] = [
    ("mul_", "x", {"m": 7, "n": 4096}),
    ("gelu", "x", {"m": 7, "n": 4096}),
    ("sum", "x", {"z": 7, "m": 16, "n": 1024, "dim": 2}),
    ("argmax", "x", {"z": 7, "m": 16, "n": 1024, "dim": 2}),
    ("softmax", "x", {"z": 7, "m": 16, "n": 1024, "dim": 2, "gain": 1}),
    ("layer_norm", "x", {"z": 7, "m": 16, "n": 1024}),
    ("layer_norm", "x", {"z": 7, "m": 16, "n": 255}),  # too odd a width to load as vectors
    ("cat of columns", "xa", {"n": 7, "m": 4096, "k": 65}),
    ("x[:, i]", "x", {"n": 7, "m": 4096, "k": 65}),
    ("tril", "x", {"z": 7, "m": 256, "n": 256, "d": 0}),
    ("mm", "a", {"m": 7, "k": 128, "n": 128}),
    ("bmm", "ab", {"z": 7, "m": 1024, "k": 64, "n": 8}),
    ("causal self-attention", "qkv", {"z": 7, "h": 12, "n": 64, "e": 64}),
    ("conv2d", "x", {"z": 7, "c": 8, "o": 8, "m": 126, "n": 126, "r": 3, "s": 1, "p": 1, "d": 1, "u": 1}),
]
