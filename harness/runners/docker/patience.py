"""Calls to the engine have no time limit: storing a layer of many gigabytes is silent for as long as the disk needs."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

import requests
from docker import APIClient

PING_SECONDS = 20
SILENCE_SECONDS = 600  # an engine that answers no ping for so long has frozen


def wait_while_alive(api: APIClient, answers: Callable[[], bool]) -> None:
    """From now on, a call that sets no limit of its own fails only when the engine stops answering."""
    send = api.send

    def patient_send(request: requests.PreparedRequest, **options: Any) -> requests.Response:
        if options.get("timeout") is not None:
            return send(request, **options)
        response = Future[requests.Response]()

        def call() -> None:
            try:
                response.set_result(send(request, **options))
            except BaseException as error:
                response.set_exception(error)

        threading.Thread(target=call, daemon=True).start()  # a frozen engine must not keep the process alive
        heard = time.monotonic()
        while not wait([response], PING_SECONDS).done:
            if answers():
                heard = time.monotonic()
            elif time.monotonic() - heard > SILENCE_SECONDS:
                raise requests.Timeout(f"It has not answered for {SILENCE_SECONDS} s.")
        return response.result()

    vars(api).update(send=patient_send, timeout=None)
