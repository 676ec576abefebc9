"""Our workload against Hugging Face `transformers` on the CPU: `make bench`.

The two take turns, each turn in a fresh process, so that drift cancels and our allocator settings do not help the
peer. Our side is a real `gpumatrix run`; the peer gets the shapes, tokens and number of rounds that it reports.
"""

import argparse
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import harness
from harness.builds.weights import published_weights
from harness.domain.progress import Progress
from harness.domain.result import Benchmark


def ours() -> dict[str, Benchmark]:
    with tempfile.TemporaryDirectory() as folder:
        matrix = Path(folder, "matrix.yaml")
        matrix.write_text("devices: cpu\ndtype: fp32\n")
        (result,) = harness.run(harness.Options(file=matrix, runner="current", out=Path(folder)))
    if result.status != "pass":
        sys.exit(f"The cell did not pass: {result.findings}")
    return {benchmark.name: benchmark for benchmark in result.benchmarks}


def peer(like: dict[str, Benchmark]) -> dict[str, float]:
    import torch
    from transformers import GenerationConfig, GPT2Config, GPT2LMHeadModel, logging

    from harness.workload.load import WARM_UP_ROUNDS
    from harness.workload.subject import Subject

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    weights = published_weights(offline=False, progress=Progress())
    subject, config = Subject("standard", weights), GPT2Config(resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0)
    model = GPT2LMHeadModel.from_pretrained(str(weights), config=config, generation_config=GenerationConfig())
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5, fused=True)
    prompt = subject.batch(1, like["generate"].prompt_length or 0)
    batch = subject.batch(like["train"].batch_size, like["train"].sequence_length)

    def generate() -> int:
        count = like["generate"].sequence_length
        options = {"max_new_tokens": count, "min_new_tokens": count, "do_sample": False, "pad_token_id": 50256}
        tokens = model.eval().generate(prompt, attention_mask=torch.ones_like(prompt), **options)
        return int(tokens.numel() - prompt.numel())

    def train() -> int:
        model.train()(batch, labels=batch).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad(set_to_none=True)
        return batch.numel()

    def rate(work: Callable[[], int], rounds: int) -> float:
        rates = []
        for _ in range(WARM_UP_ROUNDS + rounds):
            start = time.perf_counter()
            rates.append(work() / (time.perf_counter() - start))
        return statistics.median(rates[WARM_UP_ROUNDS:])

    return {work.__name__: rate(work, len(like[work.__name__].seconds[0])) for work in (generate, train)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=5)
    ratios: dict[str, list[float]] = {"train": [], "generate": []}
    for turn in range(1, parser.parse_args().turns + 1):
        mine = ours()
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            theirs = pool.submit(peer, mine).result()
        for name, found in ratios.items():
            found.append(mine[name].tokens_per_second / theirs[name])
            print(f"turn {turn} {name}: {mine[name].tokens_per_second:.1f} against {theirs[name]:.1f} tokens/s")
    for name, found in ratios.items():
        print(f"{name}: {statistics.median(found):.2f} x transformers ({min(found):.2f} to {max(found):.2f})")
    sys.exit(any(statistics.median(found) < 1 for found in ratios.values()))


if __name__ == "__main__":
    main()
