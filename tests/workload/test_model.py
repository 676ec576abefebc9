"""Our model, tokenizer and stored references, held to Hugging Face transformers."""

import functools
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from safetensors.numpy import load_file
from torch.utils.flop_counter import FlopCounterMode
from transformers import AutoTokenizer, GenerationConfig, GPT2Config, GPT2LMHeadModel

from harness.envs.weights import REPOSITORY, published_weights
from harness.model.progress import Progress
from harness.workload import model as gpt2
from harness.workload.answers import DATA, NEW_TOKENS, TRAINING_STEPS, ModelCase, convolution_inputs, sampled, sketch
from harness.workload.attention import attention_answers, attention_reference
from harness.workload.backends.cpu import Cpu
from harness.workload.benchmarking import Probe, training_cost
from harness.workload.decoding import Decoder, SlicedDecoder
from harness.workload.judge import Judge
from harness.workload.training import Trainer, compile_loss

on_124m = functools.partial(pytest.param, marks=pytest.mark.slow)


@pytest.fixture(scope="module")
def published():
    return ModelCase("standard", published_weights(offline=False, progress=Progress()))


def generated_by(case):
    return Decoder(case.model(), 1, case.generated_length).generate(case.prompt, NEW_TOKENS)[0].tolist()


def peer_of(case):
    ours = case.config
    sizes = {"vocab_size": ours.vocabulary, "n_positions": ours.context, "n_embd": ours.width, "n_layer": ours.layers}
    config = GPT2Config(**sizes, n_head=ours.heads, resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0)
    if case.weights:
        return GPT2LMHeadModel.from_pretrained(
            case.weights, config=config, generation_config=GenerationConfig()
        ).double()
    peer = GPT2LMHeadModel(config)
    peer.transformer.load_state_dict(case.model().state_dict())
    return peer.double()


@pytest.mark.parametrize("name", [on_124m("published"), on_124m("standard"), "quick"])
def test_the_model_and_its_references_agree_with_transformers(name, published):
    case = published if name == "published" else ModelCase(name, None)
    peer = peer_of(case)
    stored = load_file(case.reference_file)
    batch = case.check_batch()
    with torch.no_grad():
        logits = peer(batch).logits
        torch.testing.assert_close(case.model().double()(batch), logits, rtol=0, atol=1e-9)
    assert_allclose(stored["logits"], sampled(logits), rtol=0, atol=1e-9)

    mask = torch.ones_like(case.prompt)
    tokens = peer.generate(case.prompt, attention_mask=mask, max_new_tokens=NEW_TOKENS, do_sample=False)
    assert stored["tokens"].tolist() == tokens[0, -NEW_TOKENS:].tolist()
    assert generated_by(case) == stored["tokens"].tolist()
    assert len(set(stored["tokens"].tolist())) > NEW_TOKENS // 2, "one repeated token would prove little"


@pytest.mark.parametrize("name", [on_124m("published"), "quick"])
def test_the_stored_training_is_that_of_plain_adamw_on_transformers(name, published):
    case = published if name == "published" else ModelCase(name, None)
    peer = peer_of(case)
    batch = case.check_batch()
    losses = []
    weights = [peer.transformer.get_parameter(name) for name in case.state]
    optimizer = torch.optim.AdamW(weights, lr=2e-5)
    before = sketch(weights)
    for step in range(TRAINING_STEPS):
        loss = torch.nn.functional.cross_entropy(peer(batch[:, :-1]).logits.flatten(0, 1), batch[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        if step == 0:
            assert_allclose(case.reference["gradients"], sketch(weight.grad for weight in weights), atol=1e-8)
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        losses.append(loss.item())
    assert_allclose(case.reference["losses"], losses, rtol=0, atol=1e-8)
    assert_allclose(case.reference["updates"], sketch(weights) - before, atol=1e-9)


def test_a_sketch_counts_every_element_and_keeps_distances():
    assert all(abs(row).sum() == 1 for row in sketch(torch.eye(200)))
    noise = torch.randn(20, 5000, generator=torch.Generator().manual_seed(0))
    assert_allclose((sketch(noise) ** 2).sum(1) ** 0.5, noise.norm(dim=1), rtol=0.3)


def test_the_attention_formula_agrees_with_torch_in_float64():
    found, _ = attention_answers(torch.device("cpu"), torch.float64)
    for name, wanted in attention_reference().items():
        assert_allclose(found[name], wanted, atol=1e-11)


def test_the_stored_convolution_is_the_sum_that_defines_it():
    images, kernel = (x.double() for x in convolution_inputs())
    windows = torch.nn.functional.pad(images, (1, 1, 1, 1)).unfold(2, 3, 1).unfold(3, 3, 1)
    expected = torch.einsum("bcyxij,ocij->boyx", windows, kernel)
    assert_allclose(load_file(DATA / "convolution.safetensors")["output"], expected, atol=1e-12)


def test_the_tokenizer_agrees_with_transformers(published):
    peer = AutoTokenizer.from_pretrained(REPOSITORY)
    awkward = ["I'll've  two   spaces \n\n\ttab\r\n ", "naïve Ærø 東京 🙂 ½ 12345.6", "".join(map(chr, range(1, 400)))]
    for text in [(DATA / "text.txt").read_text(), *awkward]:
        tokens = published.tokenizer.encode(text).tolist()
        assert tokens == peer.encode(text)
        assert published.tokenizer.decode(tokens) == text
    assert (published.tokenizer.size, published.tokenizer.end) == (50257, 50256)


def test_attention_without_the_fused_kernel_gives_the_same(monkeypatch):
    case = ModelCase("quick", None)
    stored = load_file(case.reference_file)
    monkeypatch.setattr(gpt2, "FUSED_ATTENTION", False)
    assert_allclose(sampled(case.model().double()(case.check_batch())), stored["logits"], atol=1e-9)
    assert generated_by(case) == stored["tokens"].tolist()


def test_accumulating_over_slices_gives_the_same_update():
    case = ModelCase("quick", None)
    whole, sliced = (Trainer(case.model().double(), Cpu(), "fp32") for _ in range(2))
    torch.testing.assert_close(sliced.step(case.batch(4, 17), parts=4), whole.step(case.batch(4, 17)))
    torch.testing.assert_close(sliced.model.state_dict(), whole.model.state_dict(), rtol=0, atol=1e-9)


def test_many_models_in_one_process_are_all_compiled(monkeypatch):
    """Compile more than dynamo's 8 variants, as several cards, precisions and models do."""
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend="eager"))
    for length in range(2, 13):
        model = SimpleNamespace(loss=lambda tokens, targets, rows: (tokens * targets).sum())
        assert compile_loss(model)(torch.ones(length), torch.ones(length)) == length


@pytest.mark.parametrize("change", [{"tokens": 0}, {"is_best": False}], ids=["a loop", "not the best token"])
def test_right_logits_do_not_excuse_wrong_tokens_even_in_bf16(published, change):
    judge = Judge(SimpleNamespace(within=lambda *_: None), "bf16", "bf16", published)
    right = published.reference
    judge.generation("generation", right, right)
    with pytest.raises(pytest.fail.Exception, match=r"degenerate repetition|highest logit"):
        judge.generation("generation", right | {key: np.full(16, value) for key, value in change.items()}, right)


@pytest.mark.parametrize("rows", [1, 7, 64, None])
def test_the_loss_in_chunks_over_a_padded_vocabulary_is_the_plain_one(rows):
    case = ModelCase("quick", None)
    model = case.model().double()
    batch = case.batch(2, 33)
    plain = torch.nn.functional.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())
    ours = model.loss(batch[:, :-1], batch[:, 1:], rows, scale=8)
    gradients = [torch.autograd.grad(loss * 3, list(model.parameters())) for loss in (ours, plain)]
    torch.testing.assert_close((ours, gradients[0]), (plain, gradients[1]), rtol=0, atol=1e-12)
    with torch.no_grad():
        torch.testing.assert_close(model.loss(batch[:, :-1], batch[:, 1:], rows), plain, rtol=0, atol=1e-12)


@pytest.mark.parametrize("threads", [1, 2, 5, 16])
@pytest.mark.parametrize(("rows", "prompt"), [(1, 1), (1, 16), (3, 5), (4, 9), (17, 2)])
@pytest.mark.parametrize(
    "sizes", [{"vocabulary": 101}, {"vocabulary": 7, "inner": 10}, {"inner": 72, "vocabulary": 24}]
)
def test_sliced_products_give_the_models_logits(monkeypatch, threads, rows, prompt, sizes):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    model = gpt2.GPT2(gpt2.Config(context=32, width=24, layers=2, heads=3, epsilon=1e-3, **sizes)).double()
    for weight in model.parameters():
        torch.nn.init.normal_(weight, 0, 0.3)
    tokens = torch.randint(7, (rows, prompt + 3))
    wanted = model(tokens)
    decoder = SlicedDecoder(model, rows, prompt + 3)
    for start, end in pairwise([0, *range(prompt, prompt + 4)]):
        torch.testing.assert_close(decoder.next_logits(tokens[:, start:end], start), wanted[:, end - 1])


def test_a_position_on_the_device_gives_the_same_logits_without_the_fused_kernel_too(monkeypatch):
    case = ModelCase("quick", None)
    model = case.model().requires_grad_(False)
    tokens = case.batch(2, 6)
    for fused in (True, False):
        monkeypatch.setattr(gpt2, "FUSED_ATTENTION", fused)
        cache = [layer + 9 for layer in model.new_cache(2, 16)]  # what an earlier prompt left must stay unseen
        model.next_logits(tokens[:, :5], cache, 0)
        torch.testing.assert_close(model.next_logits(tokens[:, 5:], cache, torch.tensor([5])), model(tokens)[:, -1])


def test_the_limit_is_measured_with_a_linear_layers_product():
    left, right = Probe(Cpu(), "bf16")._product(8).args
    assert left.is_contiguous() and right.T.is_contiguous()


def test_the_cost_of_a_step_is_what_torch_counts(monkeypatch):
    """Leave out the half of attention that the causal mask makes needless."""
    monkeypatch.setattr(gpt2, "FUSED_ATTENTION", False)
    case = ModelCase("quick", None)
    with FlopCounterMode(display=False) as counter:
        case.model()(case.batch(4, 128)).sum().backward()
    counted = counter.get_flop_counts()["Global"]
    assert training_cost(case.config, 4, 128).flops == sum(counted.values()) - counted[torch.ops.aten.bmm] / 2
