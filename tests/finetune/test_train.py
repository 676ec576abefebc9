"""`train`, through the command line on the `current` runner."""

import json
import os
import pty
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from support import COMMAND, ROOT, cells_of, environment, gpumatrix, hear_signals, write
from transformers import AutoModelForCausalLM, AutoTokenizer
from using import TEXT, TINY, inside, metrics, tiny, trained, weights
from warm import UNTIMED

from harness.results.masking import host_id

pytestmark = pytest.mark.usefixtures("verified")
SIMULATED = "import simulated.backend as s\nfrom workload.backends import cpu\ncpu.BACKEND = s.Simulated"


def flat(folder):
    return np.concatenate([weight.ravel() for _, weight in sorted(weights(folder).items())])


def losses(folder):
    return [row["loss"] for row in metrics(folder) if "loss" in row]


def files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.slow
def test_accumulation_and_two_processes_give_the_update_of_one_large_batch(passes):
    steps = ("--steps", "4", "--clip", "0", "--precision", "fp32")
    trained("whole", *steps, "--batch-size", "8")
    trained("parts", *steps, "--batch-size", "2", "--accumulation", "4")
    assert "-x2-" in trained("two", *steps, "--batch-size", "4", "--accumulation", "2", "--out", passes(2))["cell"]
    trained("fewer", *steps, "--batch-size", "2")
    unlike = np.linalg.norm(flat("fewer") - flat("whole"))
    for folder in ("parts", "two"):
        assert np.linalg.norm(flat(folder) - flat("whole")) < unlike / 1000
        for name in ("loss", "gradient_norm"):  # AdamW hides a gradient's scale
            ours, whole = ([row[name] for row in metrics(one)[1:]] for one in (folder, "whole"))
            assert ours == pytest.approx(whole, rel=1e-4)


KILLED_WHILE_SAVING = """
    import safetensors.torch, signal
    real, calls = safetensors.torch.save_file, []
    def save_file(tensors, path, metadata):
        real(tensors, path, metadata)
        calls.append(path)
        if len(calls) == {call}:
            os.truncate(path, 1000)
            os.kill(os.getppid(), signal.SIGKILL), os.kill(os.getpid(), signal.SIGKILL)
    safetensors.torch.save_file = save_file
"""
CTRL_C_AT_STEP_5 = """
    import signal, time
    from workload.use import train as loop
    real = loop.Loop._step
    def step(self):
        if self.step == 4 and self.ranks.is_main:
            os.kill(os.getppid(), signal.SIGTERM)
            loop.STOP.wait(60)
        return real(self)
    loop.Loop._step = step
"""


@pytest.mark.parametrize(
    ("stop", "more", "code", "saved"),
    [
        (CTRL_C_AT_STEP_5, (), 130, 5),
        (CTRL_C_AT_STEP_5, ("--precision", "fp16", "--batch-size", "2", "--out", "fp16"), 130, 5),
        (CTRL_C_AT_STEP_5, ("two cards",), 130, 5),
        (KILLED_WHILE_SAVING.format(call=3), (), -9, 3),
        (KILLED_WHILE_SAVING.format(call=6), (), -9, 8),
    ],
    ids=["interrupted", "in fp16", "on two cards", "killed in a checkpoint", "killed in the last model"],
)
@pytest.mark.slow
def test_stopping_and_resuming_gives_the_same_weights_bit_for_bit(passes, stop, more, code, saved):
    write("text.txt", TEXT[: 300 if "fp16" in more else 700])  # so that the run crosses epochs
    flags = ("--steps", "8", "--save-every", "3", *(("--out", passes(2)) if "two cards" in more else more))
    if "fp16" in more:
        write("matrix.yaml", "devices: cpu\ndtype: fp16")
        cells_of("run", "--runner", "current", "--profile", "quick", "--out", "fp16", **{UNTIMED: 1})
    trained("straight", *flags)
    assert gpumatrix(*TINY, "--save-to", "stopped", *flags, **inside(stop)).returncode == code
    done = gpumatrix(*TINY, "--save-to", "stopped", *flags)
    assert (done.returncode, f" step {saved}." in done.stderr, "tokens of this text are cached" in done.stderr) == (
        0,
        True,
        True,
    )
    assert files("stopped")["model.safetensors"] == files("straight")["model.safetensors"]
    assert (losses("stopped"), set(files("stopped"))) == (losses("straight"), set(files("straight")))


def test_ctrl_c_on_a_terminal_saves_and_a_second_run_is_kept_out_meanwhile(tmp_path):
    with subprocess.Popen(
        [*COMMAND, *TINY, "--save-to", "m", "--max-minutes", "10", "--evaluate-every", "2"],
        stderr=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=environment(),
        start_new_session=True,
        preexec_fn=hear_signals,
    ) as process:
        shown = next(line for line in process.stderr if line.startswith("step 2 "))
        refused = trained("m", "--max-minutes", "10", code=2, GPUMATRIX_CACHE=tmp_path / "of another node")
        os.killpg(process.pid, signal.SIGINT)
        printed = process.communicate()[0]
    assert (
        all(word in shown for word in ("loss", "lr", "tokens/s", "left")) and "Another run" in refused["error"]["cause"]
    )
    assert (process.returncode, "The same command goes on" in printed, "o held out" in printed) == (130, True, True)
    assert json.loads(Path("m/gpumatrix.json").read_text())["step"] == metrics("m")[-1]["step"]


@pytest.mark.parametrize("gone", ["terminal", "pipe"])
def test_a_run_whose_display_has_gone_still_saves(gone):
    ours, theirs = pty.openpty() if gone == "terminal" else os.pipe()
    command = [*COMMAND, *TINY, "--save-to", "m", "--max-minutes", "10", "--evaluate-every", "1"]
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment(), preexec_fn=hear_signals) as process:
        shown = b""
        while b"step 3 " not in shown:
            shown += os.read(ours, 1000)
        os.close(ours), os.close(theirs)
        for _ in range(2 if gone == "terminal" else 0):  # from the kernel, and from the shell
            process.send_signal(signal.SIGHUP)
    assert json.loads(Path("m/gpumatrix.json").read_text())["step"] == metrics("m")[-1]["step"] >= 3


def test_a_tiny_model_that_goes_on_in_another_folder_is_still_from_scratch():
    assert "--model ./gpt2" in gpumatrix(*TINY, "--save-to", "gpt2", "--steps", "1").stdout
    (warning,) = trained("more", "--model", "./gpt2", "--steps", "2", "--warm-up", "0", "--held-out", "0")["warnings"]
    assert "from scratch" in warning and metrics("more")[0]["learning_rate"] == 1e-3


def test_the_output_is_a_folder_that_transformers_loads_with_its_record_and_figures():
    flags = ("--epochs", "0.5", "--warm-up", "4", "--generate-every", "5", "--precision", "fp32")
    done = gpumatrix(*TINY, "--save-to", "a b/m", *flags, "--json")
    outcome = json.loads(done.stdout)
    record = json.loads(Path("a b/m/gpumatrix.json").read_text())
    rows = metrics("a b/m")
    model = AutoModelForCausalLM.from_pretrained("a b/m")
    tokenizer = AutoTokenizer.from_pretrained("a b/m")
    held_out = torch.tensor(tokenizer.encode(TEXT + "<|endoftext|>"))
    count = round((len(held_out) - 1) // 32 * 0.05)
    batch = held_out[-32 * count - 1 :].unfold(0, 33, 32)
    theirs = torch.nn.functional.cross_entropy(model(batch[:, :-1]).logits.flatten(0, 1), batch[:, 1:].flatten())
    assert outcome["held_out_loss"] == pytest.approx(theirs.item(), abs=1e-5)
    assert outcome["held_out_loss"] < rows[0]["held_out_loss"] - 1

    (result,) = (json.loads(path.read_text()) for path in Path("reports/results").glob("*.json"))
    (made_by,) = record["made_by"]
    assert (made_by["verified"], made_by["image_id"], made_by["stack"], made_by["device"]) == (
        True,
        result["image_id"],
        result["loaded"],
        result["device_name"],
    )
    assert {round(row["tokens_per_second"] * row["seconds"]) for row in rows[1:]} == {8 * 32}
    assert rows[-2]["epoch"] < 0.5 <= rows[-1]["epoch"]
    rates = [row["learning_rate"] for row in rows[1:]]
    assert (rates[0], rates[3], rates[-1]) == pytest.approx((2.5e-4, 1e-3, 1e-4)) and rates[4:] == sorted(rates[4:])[
        ::-1
    ]
    assert "Sample at step 5" in done.stderr and "gibberish is normal" in outcome["warnings"][0]
    assert Path("a b/m/loss.svg").read_text().count("<polyline") == 2


def test_a_different_run_never_overwrites_a_folder_and_more_steps_extend_one():
    trained("m", "--steps", "2")
    before = files("m")
    write("other.txt", TEXT + "more"), write("mine/notes.txt", "mine")
    for flags, said in (
        (("--seed", "1"), "--seed was 0, not 1"),
        (("--batch-size", "4"), "--batch-size was left out, not 4"),
        (("other.txt",), "the text"),
        (("--model", "./m"), "another model"),
        (("--save-to", "mine"), "holds no run of ours"),
    ):
        assert said in trained("m", "--steps", "2", *flags, code=2)["error"]["cause"]
    assert (files("m"), files("mine")) == (before, {"notes.txt": b"mine"})
    again = gpumatrix(*TINY, "--save-to", "m", "--steps", "1")
    assert "No step was added" in again.stdout and "Saved" not in again.stdout and files("m") == before
    assert "are cached" in again.stderr and "Read 1 text from text.txt." in again.stderr
    assert trained("m", "--steps", "4", "--batch-size", "4", "--accumulation", "2", "--lr", "1e-3")["step"] == 4
    assert [row["step"] for row in metrics("m")] == [0, 1, 2, 3, 4]
    assert trained("m", "--max-minutes", "0.005")["ending"] == "out of time"


def append(folder, *names):
    for name in names:
        with Path(folder, name).open("a") as file:
            file.write(" \n")


def edit_weights(folder):
    save_file({name: weight * 2 for name, weight in weights(folder).items()}, f"{folder}/model.safetensors")


def edit_record(folder, **fields):
    file = Path(folder, "gpumatrix.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))


@pytest.mark.parametrize("release", ["this", pytest.param("the first", marks=pytest.mark.slow)])
def test_neither_a_repeat_nor_more_steps_replace_what_the_user_has_edited(release):
    if release == "this":
        words = (*TINY, "--save-to", "model")
        step = trained("model", "--steps", "2")["step"]
    else:  # whose folders hold no digests
        shutil.copytree(ROOT / "tests/released/1", ".", dirs_exist_ok=True)
        words, step = (json.loads(Path("model.json").read_text())[key] for key in ("train", "step"))
    kept = ("config.json", "vocab.json", "tokenizer_config.json", "loss.svg")
    append("model", *kept, "metrics.jsonl"), edit_weights("model"), edit_record("model", note="mine")
    edited = files("model") | {".gpumatrix.lock": b""}

    repeated = gpumatrix(*words, "--steps", step)
    assert (repeated.returncode, files("model")) == (0, edited)
    assert all(name in repeated.stderr for name in (*kept, "model.safetensors"))
    refused = gpumatrix(*words, "--steps", step + 1)
    assert (refused.returncode, files("model")) == (2, edited)
    assert "model.safetensors is not as" in refused.stderr and "Move it out" in refused.stderr

    Path("model/model.safetensors").rename("mine.safetensors")
    outcome = json.loads(gpumatrix(*words, "--steps", step + 1, "--json").stdout)
    now = files("model")
    assert (outcome["from_step"], outcome["step"], outcome["texts"]) == (step, step + 1, 1)
    assert [now[name] for name in kept] == [edited[name] for name in kept] and weights("model")
    assert now["metrics.jsonl"].startswith(edited["metrics.jsonl"]) and now["metrics.jsonl"] != edited["metrics.jsonl"]
    assert json.loads(now["gpumatrix.json"])["note"] == "mine"


@pytest.mark.slow
def test_weights_that_are_edited_between_two_saves_stay_and_so_do_the_steps():
    edit = """
        from workload.use import train as loop
        real = loop.Loop._step
        def step(self):
            if self.step == 3:
                (self.folder.path / "model.safetensors").write_text("mine")
            return real(self)
        loop.Loop._step = step
    """
    error = trained("m", "--steps", "6", "--save-every", "2", code=2, **inside(edit))["error"]
    assert "model.safetensors is not as" in error["cause"] and files("m")["model.safetensors"] == b"mine"
    Path("m/model.safetensors").unlink()
    assert trained("m", "--steps", "6")["from_step"] == 4


@pytest.mark.slow
def test_a_false_start_gives_way_to_another_run_but_the_users_files_in_it_do_not():
    assert "Nothing was saved" in trained("m", "--steps", "9", "--lr", "1e30", code=1)["error"]["cause"]
    write("m/config.json", "mine"), write("m/tokenizer.json", "mine"), append("m", "loss.svg")
    before = files("m")
    assert "config.json, tokenizer.json are not as" in trained("m", "--steps", "2", code=2)["error"]["cause"]
    assert files("m") == before
    Path("m/config.json").unlink(), Path("m/tokenizer.json").unlink()
    trained("m", "--steps", "2")
    assert [row["step"] for row in metrics("m")] == [0, 1, 2] and files("m")["loss.svg"] == before["loss.svg"]


@pytest.mark.parametrize("every", ["2", "3"], ids=["in a later step", "in the step before a save"])
def test_a_nan_stops_the_run_and_keeps_the_last_good_checkpoint(every):
    fault = """
        from workload.training import Trainer
        real, calls = Trainer.update, []
        def update(self):
            real(self), calls.append(0)
            if len(calls) == 6 + (%s == 2):
                self.model.ln_f.bias.data[0] = float("nan")
        Trainer.update = update
    """
    error = trained("m", "--steps", "20", "--save-every", every, code=1, **inside(fault % every))["error"]
    assert (
        f"NaN or infinite at step {8 if every == '2' else 6}. The checkpoint of step {6 if every == '2' else 3}"
        in error["cause"]
    )
    assert np.isfinite(flat("m")).all() and Path("m/loss.svg").exists()


def test_a_text_too_short_for_one_batch_is_said_to_be_and_the_advice_works():
    write("text.txt", TEXT[:100] + "<|endoftext|>" + TEXT[100:200])
    error = trained("new/m", "--steps", "3", code=2)["error"]
    assert ("too short for one batch: it has 202 tokens" in error["cause"], Path("new").exists()) == (True, False)
    assert trained("new/m", "--steps", "3", *error["fix"].rstrip(".").split()[-2:])["step"] == 3


def test_the_defaults_fit_a_small_card_and_flags_that_do_not_are_told_those_that_do():
    shutil.rmtree("reports")
    flags = ("--steps", "2", "--unverified", "--runner", "current")
    card = inside(SIMULATED) | {"SIMULATED_BYTES": 40e6}
    done = gpumatrix(*tiny("m", *flags, "--sequence-length", "128"), **card)
    assert (done.returncode, "8 sequences of 128, in " in done.stderr) == (0, True), done.stderr
    error = trained("n", *flags, "--sequence-length", "128", "--batch-size", "8", code=2, **card)["error"]
    fitting = error["fix"].removeprefix("These flags fit: ").rstrip(".").split()
    assert "out of memory" in error["cause"] and trained("n", *flags, "--sequence-length", "128", *fitting, **card)
    assert np.array_equal(flat("m"), flat("n"))
    assert gpumatrix("generate", "--model", "m", "--max-new-tokens", "3", *flags[2:], **card).returncode == 0


WITHOUT_FLOAT64 = """
    import simulated.others
    from workload.backends import cpu
    cpu.BACKEND = simulated.others.Simulated
    real = torch.optim.AdamW.load_state_dict
    def load_state_dict(self, saved):  # torch 2.0 leaves the count where it is
        assert self.defaults["fused"] and saved["state"][0]["step"].device.type != "cpu"
        real(self, saved)
    torch.optim.AdamW.load_state_dict = load_state_dict
"""


@pytest.mark.slow
@pytest.mark.parametrize(("toolkit", "precision"), [("mps", "fp16"), ("xpu", "bf16")])
def test_a_card_without_float64_trains_resumes_and_generates(toolkit, precision):
    shutil.rmtree("reports")
    unverified = ("--unverified", "--runner", "current")
    flags = (*unverified, "--precision", precision, "--save-every", "2", "--generate-every", "2")
    card = inside(WITHOUT_FLOAT64)
    card |= {"SIMULATED_TOOLKIT": toolkit, "SIMULATED_OPERATORS": Path("operators").absolute()}
    trained("m", "--steps", "4", *flags, **card)
    assert trained("m", "--steps", "8", *flags, **card)["from_step"] == 4
    assert losses("m")[-1] < losses("m")[0] and "addmm" in Path("operators").read_text()
    done = gpumatrix("generate", "--model", "m", "--max-new-tokens", "3", "--top-p", "0.9", *unverified, **card)
    assert done.returncode == 0, done.stderr


def test_a_crash_is_diagnosed_and_a_card_that_dies_does_not_leave_the_other_waiting(passes):
    fault = "if sys.orig_argv[4:]: print('NVRM: GPU has fallen off the bus.', flush=True), os.abort()"
    error = trained("m", "--steps", "2", "--out", passes(2), code=1, **inside(fault))["error"]
    assert "dropped off the PCIe bus" in error["cause"] and "On card 1, the process died" in error["cause"]


@pytest.mark.slow
def test_a_hub_model_at_a_harsh_rate_gets_both_warnings():
    flags = ("--model", "distilgpt2", "--steps", "2", "--batch-size", "1", "--held-out", "0.01", "--lr", "1e-2")
    harsh, rose = trained("m", *flags)["warnings"]
    assert "too high for pretrained weights" in harsh and "held-out loss rose" in rose
    assert AutoModelForCausalLM.from_pretrained("m").config.n_layer == 6
    assert AutoTokenizer.from_pretrained("m").encode("Hello world") == [15496, 995]


# A child's peak starts at the size of the process that forked it, so a small one stands between.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@pytest.mark.slow
def test_ten_times_the_text_trains_in_the_same_memory(tmp_path):
    def peak(megabytes):
        with Path("text.txt").open("w") as file:
            file.writelines(TEXT for _ in range(megabytes * 10**6 // len(TEXT)))
        env = environment(GPUMATRIX_CACHE=tmp_path / "cache")
        command = [sys.executable, "-c", PEAK, *COMMAND, *TINY, "--save-to", f"m{megabytes}", "--steps", "3"]
        return int(subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout.split()[-1])

    write("cache/host-id", host_id())  # where the machine has no id of its own
    assert peak(60) - peak(6) < 30_000  # kB; the text alone would be 54,000 more
