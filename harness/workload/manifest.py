"""What the worker and the host must agree on: the checks and their order, those that a pass needs, the workload's two
versions, and how a process's death reads. It is plain Python, and the only module here that the host imports.

To add a check, mark its function in checks/ with `@pytest.mark.check("name")`, and name it in a group below.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from itertools import permutations, product

# tests/workload/test_versions.py fails when one of these should have been raised.
TIMED = 2  # of the work that the benchmarks time: speeds compare only within one version
CHECKED = 5  # of the checks that a pass needs, and their tolerances
WORKLOAD = f"timed-{TIMED}.checked-{CHECKED}"  # as a result stores them
# The first release stored a hash of the workload's files instead.
RELEASED_HASHES = {"50169a49ab06989a": "timed-1.checked-1"}

# By its function in proofs/builtin.py: the distributions that a proof is for. The host fills in the vendors' words.
PROOF_PATTERNS = {
    "torchvision": "torchvision",
    "torchaudio": "torchaudio",
    "triton": "(pytorch-)?triton(-({toolkit}|windows))?",
    "xformers": "xformers",
    "flash_attn": "flash-attn",
    "bitsandbytes": "bitsandbytes",
    "onnxruntime": "onnxruntime(-(gpu|migraphx|{toolkit}))?",
    "ctranslate2": "ctranslate2",
    "cupy": r"(({vendor})-)?cupy(-({toolkit})[\dx-]+)?",
    "jax": "jax",
    "tensorflow": "(tensorflow|tf-nightly)(-(cpu|cpu-aws|intel|gpu|{toolkit}))?",
}
# These often lie unused beside torch: Triton comes with it, and TensorFlow's one wheel also serves those who want no
# GPU. Unless the cell names them, their failure gives `partial`.
BYSTANDERS = ("triton", "tensorflow")
NOT_PROVEN = "not proven: "  # starts the reason for skipping a proof. After any other skip, the proof is missing

PRECISIONS = ("fp32", "tf32", "fp16", "bf16")
# In units of rounding, as a share of the reference's largest value. Reduced precision sums in fp32, apart from adding
# up a few slices of a long sum, so a few roundings dominate. TF32 may truncate, which doubles its unit. fp32 rounds at
# every addition, in each device's own order.
# The checks keep torch's default of adding those slices in half precision, since users' code runs with it. In tests
# that round after each slice, errors reach 26% of these tolerances with 32 slices, and 40% for GPT-2 itself with 16.
TOLERANCES = {"fp32": 2048 * 2.0**-24, "tf32": 8 * 2.0**-10, "fp16": 8 * 2.0**-11, "bf16": 8 * 2.0**-8}


class Precisions(Enum):
    """The precisions in which a group runs. The working one is the cell's `dtype`, else the fastest that passed."""

    UNNAMED = "once, with no precision in the checks' names"
    FP32 = "fp32"
    OFFERED = "each that the card offers; a failure in one that the cell does not ask for gives `partial`"
    OFFERED_DTYPES = "each that the card offers but tf32, which is no data type"
    FP32_AND_WORKING = "fp32 and the working precision"
    WORKING = "the working precision"


FIXED_PRECISIONS: dict[Precisions, Sequence[str | None]] = {Precisions.UNNAMED: [None], Precisions.FP32: ["fp32"]}


@dataclass(frozen=True)
class Group:
    """Checks that run in one pytest session, on one card and in one precision."""

    name: str  # stands for its checks if they are skipped together; for a file of the user's, its path
    module: str = ""  # in checks/
    checks: Mapping[str, str] = field(default_factory=dict)  # by name: what it shows
    precisions: Precisions = Precisions.UNNAMED
    feature: str | None = None  # set if no cell asks for these checks; then a failure gives `partial` and names this
    per_pair: bool = False  # each check runs for each ordered pair of cards
    in_ranks: bool = False  # it starts a process on each card, so the worker must not hold one
    stops_at_failure: bool = False
    restarts_after_failure: bool = False
    card: int | None = None  # set by `on`. None: the only card, or all of them
    precision: str | None = None  # set by `on`
    package: str | None = None  # the distribution that a proof is for

    def on(self, card: int | None, precision: str | None = None) -> Group:
        return replace(self, card=card, precision=precision)

    @property
    def key(self) -> str:
        """What tells this run of the group from every other in the journal."""
        return repr((self.name, *self.checks, self.card, self.precision, self.package))

    @property
    def is_user_file(self) -> bool:
        return self.name.endswith(".py")

    def full_name(self, check: str, *parameters: str) -> str:
        """Return the name under which a check is stored, such as `attention[flash-bf16] on card 1`."""
        inner = "-".join(word for word in (*parameters, self.precision, self.package) if word)
        return check + (f"[{inner}]" if inner else "") + ("" if self.card is None else f" on card {self.card}")


STACK = Group(
    "stack",
    "test_stack",
    {
        "import": "torch imports and works with NumPy.",
        "libraries": "The declared versions are the loaded ones, and no library is loaded from two folders.",
    },
    stops_at_failure=True,
)
PACKAGES = Group("packages", "test_stack", {"package": "An entry of `packages` imports and has its native libraries."})
DEVICE = Group("device", "test_one_card", {"device": "torch drives the chosen card, and the model's work is on it."})
ANSWERS = Group(
    "answers",
    "test_one_card",
    {
        "logits": "The logits match the reference.",
        "loss": "The loss matches the reference.",
        "gradients": "Every parameter's gradient matches, with the loss taken in chunks as for a large batch.",
        "training": "After five AdamW steps, the weights have moved and the loss has fallen as in the reference.",
        "generation": "Greedy generation gives the stored logits and tokens, and does not loop.",
        "cache": "Generation with and without the key-value cache agrees.",
        "batch": "Generation is right for one row of a batch of different rows.",
        "attention": "Attention and its gradients are right with the kernel that torch chooses.",
        "convolution": "A convolution and its gradients are right, through the vendor's library.",
    },
    Precisions.OFFERED,
)
ON_EACH_CARD = (
    Group("checkpoint", "test_one_card", {"checkpoint": "Weights survive saving and loading."}, Precisions.FP32),
    ANSWERS,
    Group(
        "kernels",
        "test_fast_paths",
        {"attention": "Attention is right with each kernel that applies forced in turn."},
        Precisions.OFFERED_DTYPES,
        feature="an attention kernel",
    ),
)
COMPILE = Group(
    "compile",
    "test_fast_paths",
    {"compile": "With `compile`, the training step is really compiled and agrees with eager."},
    Precisions.FP32_AND_WORKING,
)
ON_EACH_GPU = (
    Group(
        "graph",
        "test_fast_paths",
        {"graph": "On a GPU, generation is right when each token replays a recorded graph."},
        Precisions.FP32_AND_WORKING,
        feature="decoding from a graph",
        # A recording that broke off can leave the allocator and the random generator in its mode.
        restarts_after_failure=True,
    ),
    Group(
        "waits",
        "test_fast_paths",
        {"no-waits": "On a GPU, the host never waits for the card in a training step. If it does, this is skipped."},
        Precisions.WORKING,
        feature="a step without waits",
    ),
    Group(
        "outer_product",
        "test_fast_paths",
        {"outer-product": "On a GPU, a batch of outer products is exact. From torch 2.13, Triton builds that kernel."},
        feature="the kernel for outer products",
    ),
)
ACROSS_CARDS = (
    Group("copies", "test_several_cards", {"copy": "A copy from one card to another arrives whole."}, per_pair=True),
    Group(
        "split",
        "test_several_cards",
        {"split-generation": "With its layers split over the cards, the model gives the tokens of one card."},
        Precisions.FP32_AND_WORKING,
    ),
    Group(
        "collectives",
        "test_several_cards",
        {
            "all-reduce": "An all-reduce gives every card the exact sum.",
            "broadcast": "A broadcast from each card reaches every other whole.",
        },
        in_ranks=True,
    ),
    Group(
        "ddp",
        "test_several_cards",
        {"ddp": "Training on all cards agrees with one card at the same total batch."},
        Precisions.FP32_AND_WORKING,
        in_ranks=True,
    ),
)
ACROSS_NODES = Group(
    "nodes",
    "test_across_nodes",
    {
        "nodes": "With `nodes`, the ranks that torchrun has joined are on that many different nodes.",
        "nodes-all-reduce": "An all-reduce between the nodes gives every rank the exact sum.",
        "nodes-ddp": "Training on all nodes agrees with one card at the same total batch.",
        "bandwidth-benchmark": "An all-reduce between the nodes is timed.",
    },
    in_ranks=True,
    stops_at_failure=True,
)
PROOF = Group(
    "proof",
    "test_proofs",
    {"proof": "A companion package, such as torchvision or JAX, computes the right numbers on the device."},
    in_ranks=True,
)
GENERATION_SPEED = Group(
    "speed",
    "test_under_load",
    {"generate-benchmark": "Generating one sequence is timed.", "batch-benchmark": "Generating a batch is timed."},
)
TRAINING_SPEED = Group("speed", "test_under_load", {"train-benchmark": "Training on one card is timed."})
DDP_SPEED = Group("speed", "test_under_load", {"ddp-benchmark": "Training on all cards is timed."}, in_ranks=True)
SOAK = Group("soak", "test_under_load", {"soak": "With `--soak`, the answers stay right under load."}, in_ranks=True)
AFTER_USE = Group(
    "stack",
    "test_stack",
    {"libraries-after-use": "`libraries` still holds once the libraries have loaded their parts."},
)

SWEPT = "a swept kernel"
SWEEP_SEED = "GPUMATRIX_SWEEP_SEED"  # the variable that gives the sweep other cases
SWEEP_FAMILIES = (
    *("products", "attention", "softmax", "layer-norm"),
    *("reductions", "indexing", "convolution", "elementwise"),
)
# A pass needs the sweep. But a wrong answer in it gives `partial`, since GPT-2's own shapes were right.
SWEEP = Group(
    "sweep",
    "test_sweep",
    {"sweep": "Each family of kernels is right in odd sizes and layouts. A wrong answer gives `partial`."},
    Precisions.OFFERED,
    feature=SWEPT,
)
LARGE_SWEEP = Group(
    "sweep-large",
    "test_sweep",
    {"sweep-large": "On a GPU in `standard`, kernels are right on tensors past 2^31 or 2^32 elements, if those fit."},
    Precisions.FP32_AND_WORKING,
    feature=SWEPT,
)

# In the order in which they run. The user's files come last.
GROUPS = (
    STACK,
    PACKAGES,
    DEVICE,
    *ON_EACH_CARD,
    COMPILE,
    *ON_EACH_GPU,
    *ACROSS_CARDS,
    PROOF,
    GENERATION_SPEED,
    TRAINING_SPEED,
    DDP_SPEED,
    SOAK,
    AFTER_USE,
    SWEEP,
    LARGE_SWEEP,
    ACROSS_NODES,
)


def card_numbers(count: int) -> list[int | None]:
    """List the cards as checks name them. A single card has no number."""
    return [None] if count == 1 else [*range(count)]


def required_checks(
    cards: int,
    precisions: Sequence[str] = (),
    compiles: bool = False,
    soaks: bool = False,
    skipped: Collection[str] = (),
) -> list[str]:
    """List the checks that must have passed for a cell with torch to be green. That none failed is not enough.

    `precisions` are those that the cell asks for or was timed in. `skipped` are the checks that were skipped.
    """

    def names(groups: Sequence[Group], card: int | None = None) -> list[str]:
        return [
            group.on(card, precision).full_name(check, pair)
            for group in groups
            if not group.feature
            for precision in FIXED_PRECISIONS.get(group.precisions, precisions)
            for check, pair in product(group.checks, pair_names(cards) if group.per_pair else [""])
        ]

    required = names([STACK])
    for card in card_numbers(cards):
        required += names([DEVICE, *ON_EACH_CARD], card)
        if compiles:
            required += names([COMPILE], card)
    if cards > 1:
        required += names([group for group in ACROSS_CARDS if not group.in_ranks])
        collective = names([group for group in ACROSS_CARDS if group.in_ranks])
        if not set(collective) <= set(skipped):  # cards without collectives skip all of these, and say why
            required += collective
    if cards:
        required += names([AFTER_USE])
    if soaks:
        required += names([SOAK])
    return required


def required_sweeps(cards: int, precisions: Sequence[str]) -> list[str]:
    """List the sweep's checks that a cell with torch must pass, unless one has failed and so made it `partial`."""
    runs = product(card_numbers(cards), precisions, SWEEP_FAMILIES)
    return [SWEEP.on(card, precision).full_name("sweep", family) for card, precision, family in runs]


def proof_groups(packages: Collection[str], cards: Sequence[int | None]) -> list[Group]:
    """Return a group for each package's proof on each card."""
    return [replace(PROOF, package=package, card=card) for card, package in product(cards, packages)]


def pair_names(cards: int) -> dict[str, tuple[int, int]]:
    return {f"{source}-to-{target}": (source, target) for source, target in permutations(range(cards), 2)}


def workload_name(stored: str | None) -> str | None:
    return stored and RELEASED_HASHES.get(stored, stored)


def timed_version(stored: str | None) -> str | None:
    return _version("timed", stored)


def checked_version(stored: str | None) -> str | None:
    return _version("checked", stored)


def _version(kind: str, stored: str | None) -> str | None:
    """Return one of the two versions in a stored name. An unknown hash is a version of its own."""
    found = re.search(rf"{kind}-\d+", workload_name(stored) or "")
    return found[0] if found else stored


# By exit code as a shell gives it: 128 + N after signal N. The large ones are Windows'.
CRASHES = {
    132: "an illegal instruction",
    134: "an abort",
    135: "a bus error",
    136: "an arithmetic fault",
    139: "a segmentation fault",
    0xC0000005: "an access violation",
    0xC000001D: "an illegal instruction",
    0xC0000409: "an abort",
}
OUTSIDE_SIGNALS = {129: 1, 130: 2, 137: 9, 143: 15, 0xC000013A: 2}  # the last is Ctrl-C


def shell_exit_code(code: int) -> int:
    """Convert Python's -N after signal N to a shell's 128 + N."""
    return 128 - code if code < 0 else code


def describe_exit(code: int) -> str:
    """Say how a process ended, from its exit code as Python or a shell gives it."""
    status = shell_exit_code(code)
    if status in CRASHES:
        return f"the process died of {CRASHES[status]}"
    if status in OUTSIDE_SIGNALS:
        return f"the process was stopped from outside (signal {OUTSIDE_SIGNALS[status]})"
    return f"the process ended early, with exit code {code}"


def sweep_seed(variables: Mapping[str, str]) -> str:
    return variables.get(SWEEP_SEED) or "0"
