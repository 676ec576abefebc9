"""Our model, tokenizer and stored references, held to Hugging Face transformers."""

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoTokenizer, GenerationConfig, GPT2Config, GPT2LMHeadModel

from harness.builds.weights import REPOSITORY, published_weights
from harness.domain.progress import Progress
from harness.workload import model as gpt2
from harness.workload.backends.cpu import Cpu
from harness.workload.subject import DATA, NEW_TOKENS, TRAINING_STEPS, Subject, convolution_inputs, sampled
from harness.workload.training import Trainer


@pytest.fixture(scope="module")
def published():
    return Subject("standard", published_weights(offline=False, progress=Progress()))


def peer_of(subject):
    ours = subject.config
    sizes = {"vocab_size": ours.vocabulary, "n_positions": ours.context, "n_embd": ours.width, "n_layer": ours.layers}
    config = GPT2Config(**sizes, n_head=ours.heads, resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0)
    if subject.weights:
        return GPT2LMHeadModel.from_pretrained(
            subject.weights, config=config, generation_config=GenerationConfig()
        ).double()
    peer = GPT2LMHeadModel(config)
    peer.transformer.load_state_dict(subject.model().state_dict())
    return peer.double()


@pytest.mark.parametrize("name", ["published", "standard", "quick"])
def test_the_model_and_its_references_agree_with_transformers(name, published):
    subject = published if name == "published" else Subject(name, None)
    peer, stored, batch = peer_of(subject), load_file(subject.reference_file), subject.check_batch()
    with torch.no_grad():
        logits = peer(batch).logits
        torch.testing.assert_close(subject.model().double()(batch), logits, rtol=0, atol=1e-9)
    torch.testing.assert_close(stored["logits"], sampled(logits), rtol=0, atol=1e-9)

    mask = torch.ones_like(subject.prompt)
    tokens = peer.generate(subject.prompt, attention_mask=mask, max_new_tokens=NEW_TOKENS, do_sample=False)
    assert stored["tokens"].tolist() == tokens[0, -NEW_TOKENS:].tolist()
    assert subject.model().generate(subject.prompt, NEW_TOKENS)[0].tolist() == stored["tokens"].tolist()
    assert len(set(stored["tokens"].tolist())) > NEW_TOKENS // 2, "one repeated token would prove little"


def test_the_stored_losses_are_those_of_plain_adamw_on_transformers():
    subject = Subject("quick", None)
    peer, batch, losses = peer_of(subject), subject.check_batch(), []
    optimizer = torch.optim.AdamW(peer.parameters(), lr=2e-5)
    for _ in range(TRAINING_STEPS):
        loss = torch.nn.functional.cross_entropy(peer(batch[:, :-1]).logits.flatten(0, 1), batch[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(peer.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.detach())
    torch.testing.assert_close(load_file(subject.reference_file)["losses"], torch.stack(losses), rtol=0, atol=1e-8)


def test_the_stored_convolution_is_the_sum_that_defines_it():
    images, kernel = (x.double() for x in convolution_inputs())
    windows = torch.nn.functional.pad(images, (1, 1, 1, 1)).unfold(2, 3, 1).unfold(3, 3, 1)
    expected = torch.einsum("bcyxij,ocij->boyx", windows, kernel)
    torch.testing.assert_close(load_file(DATA / "convolution.safetensors")["output"], expected)


def test_the_tokenizer_agrees_with_transformers(published):
    peer = AutoTokenizer.from_pretrained(REPOSITORY)
    awkward = ["I'll've  two   spaces \n\n\ttab\r\n ", "naïve Ærø 東京 🙂 ½ 12345.6", "".join(map(chr, range(1, 400)))]
    for text in [(DATA / "text.txt").read_text(), *awkward]:
        tokens = published.encoding.encode(text)
        assert tokens == peer.encode(text)
        assert published.encoding.decode(tokens) == text
    assert (published.encoding.n_vocab, published.encoding.eot_token) == (50257, 50256)


def test_attention_without_the_fused_kernel_gives_the_same(monkeypatch):
    subject = Subject("quick", None)
    stored = load_file(subject.reference_file)
    monkeypatch.setattr(gpt2, "FUSED_ATTENTION", False)
    torch.testing.assert_close(sampled(subject.model().double()(subject.check_batch())), stored["logits"])
    assert subject.model().generate(subject.prompt, NEW_TOKENS)[0].tolist() == stored["tokens"].tolist()


def test_accumulating_over_slices_gives_the_same_update():
    subject = Subject("quick", None)
    whole, sliced = (Trainer(subject.model().double(), Cpu(), "fp32") for _ in range(2))
    torch.testing.assert_close(sliced.step(subject.batch(4, 17), parts=4), whole.step(subject.batch(4, 17)))
    torch.testing.assert_close(sliced.model.state_dict(), whole.model.state_dict(), rtol=0, atol=1e-9)


def test_no_tensor_is_left_on_the_cpu():
    """The meta device refuses to mix with the CPU, as a GPU does."""
    subject = Subject("quick", None)
    model, batch = subject.model().to("meta"), subject.check_batch().to("meta")
    model.loss(batch[:, :-1], batch[:, 1:]).backward()
    assert model.generate(batch, 3).device.type == "meta"
