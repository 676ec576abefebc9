"""The rules that hold a release of macOS and a cell's settings against a torch's MPS."""

from collections.abc import Iterator

from harness.model.cell import NO_TORCH
from harness.model.versions import is_below, parts
from harness.vendors.catalog import Source, read_data
from harness.vendors.rules import Config, Reason, Rules, against, fine, unknown

FALLBACK = "PYTORCH_ENABLE_MPS_FALLBACK"


class MpsRules(Rules):
    variables = (FALLBACK,)
    judges_driver = True
    driver_name = "macOS"

    def reasons(self, config: Config) -> Iterator[Reason]:
        facts = read_data("mps.yaml", "apple")
        source = Source.of(facts)
        torch = config.stack.torch
        if () < parts(torch) < parts(facts["usable_from"]):
            yield against(f"The checks need torch {facts['usable_from']} or later for MPS.", source)
        if config.vendor == "cpu" or torch == NO_TORCH:
            return
        if config.has_several_cards:
            yield against("MPS drives one GPU on a Mac.", Source("torch/mps/__init__.py"), fix="Name one chip, once.")
        if () < parts(torch) < parts(facts["read_from"]):
            yield unknown(f"Before torch {facts['read_from']}, MPS may lack a kernel that the checks need.", source)
        if config.variable(FALLBACK) not in (None, "0"):
            text = f"{FALLBACK} lets torch compute on the CPU."
            yield against(text, Source("aten/src/ATen/mps/MPSFallback.mm"), fix=f"Take {FALLBACK} out of `env`.")
        if floor := self.lowest_driver(config):
            text = f"torch {torch} needs macOS {floor} or later for MPS"
            if config.driver and is_below(config.driver, floor):
                oldest = min(facts["oldest_macos"].values(), key=parts)
                fix = "Update macOS, or use an older torch."
                if is_below(config.driver, oldest):
                    fix = f"Update macOS, since no torch has MPS before {oldest}."
                yield against(f"{text}, and this is {config.driver}.", source, fix=fix)
            else:
                yield fine(f"{text}.", source)
        yield from _settings(config)

    def lowest_driver(self, config: Config) -> str | None:
        floors: dict[str, str] = read_data("mps.yaml", "apple")["oldest_macos"]
        return next((floors[first] for first in reversed(floors) if parts(config.stack.torch) >= parts(first)), None)

    def driver_mistake(self, driver: str) -> tuple[str, str] | None:
        if 11 <= parts(driver)[0] < 100:
            return None
        return f"{driver} is no version of macOS, which is the driver of Apple's GPU.", "Write one such as 15.1."

    def dtype_depends_on_stack(self, config: Config) -> bool:
        return config.dtype != "tf32"


def _settings(config: Config) -> Iterator[Reason]:
    facts = read_data("mps.yaml", "apple")
    source = Source.of(facts)
    torch = parts(config.stack.torch)
    if config.dtype == "tf32":
        yield against("Apple's GPU has no tf32.", source, fix="Use `dtype: fp32`.")
    if config.dtype in ("fp16", "bf16") and () < torch < parts(facts["half_from"]):
        yield against(f"Training in {config.dtype} on MPS needs torch {facts['half_from']} or later.", source)
    if config.dtype == "bf16" and config.driver and is_below(config.driver, facts["bf16_macos"]):
        yield against(f"bf16 needs macOS {facts['bf16_macos']} or later.", source, fix="Use `dtype: fp16`.")
    if config.compiles and () < torch < parts(facts["compile_from"]):
        yield unknown(f"Before torch {facts['compile_from']}, torch.compile may have no code for MPS.", source)


RULES = MpsRules()
