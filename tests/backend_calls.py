"""Calls everything that a backend offers, so that each call can be held to a vendor's API.

`computes_in_tf32` is left out: it only multiplies tensors, which needs a card.
"""

import torch


def call_everything(backend):
    arguments = {
        "prepare": ["tf32"],
        "allow_tf32": [False],
        "autocast": ["fp16"],
        "backward_precision": ["fp16"],
        "convolution_bypass": [torch.ones(1)],
    }
    answers = {}
    for name in dir(backend):
        if not name.startswith("_") and name not in ("device", "computes_in_tf32") and callable(getattr(backend, name)):
            answers[name] = getattr(backend, name)(*arguments.get(name, []))
    return answers
