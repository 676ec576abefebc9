"""The shape of matrix.yaml."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from harness.domain.cell import VendorName
from harness.domain.comparison import THRESHOLD
from harness.matrix import values as v


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class RunSettings(Section):
    env: dict[v.Variable, v.Value] = {}
    public_env: v.MaybeNone[v.Variable] = []
    checks: v.MaybeNone[v.Text] = []
    dtype: v.Dtype | None = None
    compile: bool = False
    timeout: v.Seconds = 0


class AllSettings(RunSettings):
    base: v.Base | None = None
    index: v.Index | None = None
    packages: v.MaybeNone[v.Package] = []
    setup: v.MaybeNone[v.Setup] = []


class Workaround(AllSettings):
    note: Annotated[str, Field(min_length=1)]


class Labels(Section):
    name: v.Label | None = None
    note: str | None = None
    expect: Literal["pass", "fail"] | None = None
    workaround: Workaround | None = None


class Layer(AllSettings, Labels):
    """Settings and labels, of which those that are written replace an earlier layer's."""


class Mode(RunSettings):
    note: str | None = None
    expect: Literal["pass", "fail"] | None = None


class Axes(Section):
    python: v.Several[v.Python] = []
    torch: v.Several[v.Torch] = []
    cuda: v.Several[v.Cuda] = []
    cudnn: v.Several[v.Cudnn] = []
    rocm: v.Several[v.Rocm] = []
    musa: v.Several[v.Musa] = []


class DeviceEntry(Section):
    name: v.CardNames
    count: v.Count = 1
    driver: v.Driver | None = None
    price: Annotated[float, Field(gt=0)] | None = None


NamedDevice = Annotated[
    DeviceEntry, BeforeValidator(lambda value: {"name": value} if isinstance(value, str | list) else value)
]


class Match(Axes):
    device: v.Several[v.CardNames] = []
    count: v.Several[v.Count] = []
    driver: v.Several[v.Driver] = []
    mode: v.Several[v.Label] = []


class Include(Axes, Layer):
    device: v.Several[NamedDevice]
    count: v.Count | None = None
    driver: v.Driver | None = None
    mode: v.Several[v.Label] = []


class Override(Layer):
    match: Match


def _vendor(text: object) -> object:
    return {"moore threads": "musa", "mthreads": "musa"}.get(str(text).lower(), str(text).lower())


class CardEntry(Section):
    name: v.CardName
    vendor: Annotated[VendorName, BeforeValidator(_vendor)]
    architecture: v.Architecture | None = None
    memory: str | None = None  # for the reader: a cell measures what fits


class HostEntry(Section):
    address: v.EngineAddress
    name: v.Label | None = None
    certs: v.Text | None = None  # the folder with ca.pem, cert.pem and key.pem


NamedHost = Annotated[HostEntry, BeforeValidator(lambda value: {"address": value} if isinstance(value, str) else value)]


class Queue(Section):
    partition: v.SlurmName | None = None
    time: v.Minutes | None = None
    gpu: v.SlurmName | None = None
    options: v.MaybeNone[v.SlurmOption] = []


class Slurm(Queue):
    devices: dict[v.CardName, Queue] = {}


class Matrix(Axes, Layer):
    devices: v.Several[NamedDevice] = []
    modes: dict[v.Label, Annotated[Mode, BeforeValidator(lambda value: value or {})]] = {}
    exclude: v.MaybeNone[Match] = []
    include: v.MaybeNone[Include] = []
    overrides: v.MaybeNone[Override] = []
    cards: v.MaybeNone[CardEntry] = []
    hosts: v.MaybeNone[NamedHost] = []
    slurm: Slurm = Field(default_factory=Slurm)


class Flags(Axes):
    device: v.Several[NamedDevice] = []
    driver: v.Several[v.Driver] = []
    base_image: v.ImageName | None = None
    soak: v.Seconds = 0
    repeat: Annotated[int, Field(ge=1, le=1000)] | None = None
    threshold: v.Share = THRESHOLD
    budget: v.Seconds | None = None
    shard: v.Shard | None = None
    jobs: Annotated[int, Field(ge=1, le=v.MOST_CARDS)] = 1
    registry: v.Repository | None = None
    os: Literal["linux", "windows"] | None = None
    runner: Literal["auto", "docker", "venv", "current"]
    profile: Literal["standard", "quick"]
