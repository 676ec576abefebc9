"""`generate` and the models that it reads, held to transformers."""

import json
import random
from collections import Counter
from pathlib import Path

import pytest
import torch
from support import gpumatrix, write
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast
from transformers.generation import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper
from using import TEXT, inside

from harness.cli.progress import SampleDisplay
from harness.envs.weights import REPOSITORY
from harness.finetune.models import find_model
from harness.model.errors import InputError
from harness.model.progress import Progress
from harness.workload.decoding import Decoder
from harness.workload.use.generate import Sampler, continuations
from harness.workload.use.pretrained import Origin

SMALL = {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 24, "initializer_range": 0.3}


def generated(*flags, code=0, **env):
    done = gpumatrix("generate", *flags, "--json", **env)
    assert done.returncode == code, done.stdout + done.stderr
    return json.loads(done.stdout)


def texts(*flags, **env):
    return [sample["text"] for sample in generated(*flags, **env)["samples"]]


def their_greedy(name, prompt, count):
    model = AutoModelForCausalLM.from_pretrained(name)
    tokenizer = AutoTokenizer.from_pretrained(name)
    given = torch.tensor([tokenizer.encode(prompt) or [tokenizer.eos_token_id]])
    tokens = model.generate(given, attention_mask=torch.ones_like(given), max_new_tokens=count, do_sample=False)
    return tokenizer.decode(tokens[0, given.size(1) :], skip_special_tokens=True, clean_up_tokenization_spaces=False)


def own_model(folder="own", **changes):
    """Save a model and a new tokenizer, whose ids are not its merges' ranks, in shards, and of unusual sizes."""
    learnt = ByteLevelBPETokenizer()
    learnt.train_from_iterator([TEXT], vocab_size=400, special_tokens=["<pad>", "<|endoftext|>"], show_progress=False)
    learnt.save("learnt.json")
    PreTrainedTokenizerFast(tokenizer_file="learnt.json", eos_token="<|endoftext|>").save_pretrained(folder)
    torch.manual_seed(0)
    sizes = SMALL | {"vocab_size": 400, "n_inner": 48, "layer_norm_epsilon": 0.01, "eos_token_id": 1, "bos_token_id": 1}
    GPT2LMHeadModel(GPT2Config(**sizes | changes)).save_pretrained(folder, max_shard_size="50KB")
    return folder


@pytest.mark.parametrize("prompt", ["東京は日本の", ""])
@pytest.mark.slow
def test_greedy_text_equals_that_of_transformers(verified, prompt):
    flags = ("--prompt", prompt, "--temperature", "0", "--max-new-tokens", "24")
    done = gpumatrix("generate", *flags)
    assert done.stdout == f"{prompt}{their_greedy(REPOSITORY, prompt, 24)}\n"


def test_another_checkpoint_with_its_own_tokenizer_equals_transformers_too(verified):
    prompt = "The <pad>days of"
    (sample,) = generated("--model", own_model(), "--prompt", prompt, "--top-k", "1", "--max-new-tokens", "8")[
        "samples"
    ]
    assert sample == {"prompt": prompt, "text": their_greedy("own", prompt, 8)} and sample["text"]
    ours = Origin.read(find_model("own", True, Progress()).files).tokenizer
    assert ours.encode(TEXT).tolist() == AutoTokenizer.from_pretrained("own").encode(TEXT)


@pytest.mark.parametrize("temperature", [0.5, 1.0, 1.7])
@pytest.mark.parametrize(("top_k", "top_p"), [(1, 1), (40, 1), (9999, 1), (0, 0.9), (0, 0.01), (40, 0.5)])
def test_top_k_and_top_p_keep_the_same_tokens_as_transformers(temperature, top_k, top_p):
    logits = torch.randn(16, 5000, generator=torch.Generator().manual_seed(0)) * 3
    theirs = TemperatureLogitsWarper(temperature)(None, logits)
    theirs = TopKLogitsWarper(top_k)(None, theirs) if top_k else theirs
    theirs = TopPLogitsWarper(top_p)(None, theirs) if top_p < 1 else theirs
    ours = Sampler(temperature, top_k, top_p).kept(logits)
    assert torch.equal(ours.isfinite(), theirs.isfinite())
    torch.testing.assert_close(ours.softmax(-1), theirs.softmax(-1))


def test_tokens_are_drawn_as_often_as_they_are_likely():
    logits = torch.tensor([0.05, 0.5, 0.15, 0.3]).log().expand(4000, 4)
    drawn = Counter(Sampler(1, 3, 1).draw(logits, [random.Random(row) for row in range(4000)]))
    assert [drawn[token] / 4000 for token in range(4)] == pytest.approx([0, 0.526, 0.158, 0.316], abs=0.025)
    assert not drawn[0]


def test_a_seed_gives_the_same_samples_at_any_batch_size_and_past_the_context(verified):
    flags = ("--model", own_model(), "-n", "3", "--max-new-tokens", "60", "--prompt", TEXT[:200])
    first = generated(*flags, "--batch-size", "2")
    samples = [sample["text"] for sample in first["samples"]]
    assert texts(*flags, "--seed", first["seed"], "--batch-size", "1") == samples and len(set(samples)) == 3
    assert "reads only the last 24" in first["warnings"][0]


@pytest.mark.parametrize(("context", "kept"), [(None, 18), (20, 15)], ids=["the model's", "a shorter one"])
def test_past_the_context_each_token_follows_from_the_window_before_it(context, kept):
    model = Origin.read(find_model(own_model(), True, Progress()).files).model()
    history = [5, 6, 7]
    start = 0
    for tokens in continuations(Decoder(model, 1, 24), list(history), Sampler(0), [random.Random()], 60, None, context):
        start = len(history) - kept if len(history) - start > (context or 24) else start
        assert tokens[0] == model(torch.tensor([history[start:]]))[0, -1].argmax()
        history.append(tokens[0])
    assert (len(history), start > 24) == (63, True)


def test_a_sample_stops_at_the_end_of_text_and_no_character_is_split(verified):
    script = """
        from workload.use.generate import Sampler
        rows = [iter([*"é🙂".encode(), 256, *[33] * 9]), iter([*"東京東京".encode()])]
        Sampler.draw = lambda self, logits, streams: [next(row) for row in rows]
    """
    gpumatrix("train", "text.txt", "--model", "tiny", "--steps", "1", "--save-to", "m")
    done = gpumatrix("generate", "--model", "m", "-n", "2", "--max-new-tokens", "9", **inside(script))
    assert done.stdout == "--- 1 ---\né🙂\n--- 2 ---\n東京東\n"
    assert "From its training: This model started from scratch" in done.stderr


def test_a_sample_cannot_spell_a_command_of_github_actions(capsys, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    stream = SampleDisplay("", 1)
    for piece in ((0, "a\n:", False), (0, ":error::x", True)):
        stream.sample_text(*piece)
    assert capsys.readouterr().out == "a\n: :error::x\n"


def test_the_first_sample_is_shown_as_it_comes_and_the_others_in_their_turn(capsys, monkeypatch):
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    stream = SampleDisplay("> ", 2)
    shown = []
    for piece in ((0, "a", False), (1, "x", False), (1, "", True), (0, "b", False), (0, "", True)):
        stream.sample_text(*piece)
        shown.append(capsys.readouterr().out)
    assert shown == ["--- 1 ---\n> a", "", "", "b", "\n--- 2 ---\n> x\n"]


def test_a_model_without_a_tokenizer_gets_gpt2s():
    GPT2LMHeadModel(GPT2Config(**SMALL)).save_pretrained("bare")
    assert {"vocab.json", "merges.txt"} <= set(find_model("bare", False, Progress()).files)


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda: [path.rename("own/pytorch_model.bin") for path in Path("own").glob("*.safetensors")], "Pickled"),
        (lambda: write("own/config.json", '{"model_type": "llama"}'), "its model_type is llama"),
        (lambda: own_model(activation_function="relu"), "activation_function"),
        (lambda: write("own/config.json", "{"), "damaged"),
        (lambda: Path("own/tokenizer.json").unlink(), "no tokenizer"),
        (lambda: Path("own/config.json").unlink(), "not a folder with a config.json"),
    ],
)
def test_a_model_that_we_would_run_wrongly_or_unsafely_is_refused(damage, said):
    own_model(), damage()
    with pytest.raises(InputError, match=said):
        find_model("own", True, Progress())


def test_weights_that_are_cut_short_are_the_inputs_fault(verified):
    next(Path(own_model()).glob("*.safetensors")).write_bytes(b"short")
    assert "cannot be loaded" in generated("--model", "own", code=2)["error"]["cause"]
