"""Calls everything that a backend offers, so that each call can be held to a vendor's API.

Left out: `computes_in_tf32`, which only multiplies tensors and needs a card, and `join`, which only calls
torch.distributed and needs the other cards' processes. The tests of several cards run both. `can_use_attention`
needs tensors on a card, which tests/helpers/contracts has. The readers of versions need real libraries, which
whole cells give them. `make_current_in_cupy` calls CuPy and not torch.
"""

import torch

LEFT_OUT = {"device", "computes_in_tf32", "join", "can_use_attention", "read_versions", "read_versions_without_torch"}
LEFT_OUT |= {"make_current_in_cupy"}


def call_everything(backend):
    arguments = {
        "prepare": ["tf32"],
        "allow_tf32": [False],
        "autocast": ["fp16"],
        "backward_precision": ["fp16"],
        "convolution_bypass": [torch.ones(1)],
        "most_keys": ["fp16"],
        "record": [list],
        "count_waits": [list],
    }
    answers = {}
    for name in dir(backend):
        if (
            not name.startswith("_")
            and name not in LEFT_OUT
            and (name != "record" or backend.has_graphs())
            and callable(getattr(backend, name))
        ):
            answers[name] = getattr(backend, name)(*arguments.get(name, []))
    return answers
