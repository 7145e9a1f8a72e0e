"""The model check itself: build, load, read some words, take a few steps, and evaluate."""

from __future__ import annotations

import hashlib
from itertools import chain, islice, repeat
from typing import Any

import numpy as np
import paddle

from tensormill.ocr.trial.built_in import BuiltIn
from tensormill.ocr.trial.checkout import FromCheckout, import_checkout
from tensormill.ocr.trial.request import Request, Variant

_WORDS_AT_ONCE = 8


def attempt(request: Request, rank: int, ranks: int, answer: dict[str, Any]) -> None:
    answer.update(paddle=paddle.__version__, paddle_file=paddle.__file__, phase="import")
    paddle.set_device("cpu")
    if request.checkout:
        import_checkout(request.checkout)
    for name in sorted(request.variants) if rank == 0 else ["given"]:  # `given` comes last
        answer["phase"], variant = "build", request.variants[name]
        paddle.seed(0)
        stack = FromCheckout(variant) if request.checkout else BuiltIn(request, variant)
        answer["parameters"] = sum(int(one.size) for one in stack.model.parameters())
        answer[name] = {"slots": _load(stack.model, variant)}
        answer["phase"] = "run"
        if rank == 0 and request.words is not None:
            answer[name]["paths"] = _read(stack.model, request)
    if request.steps:
        answer["phase"] = "train"
        answer["training"] = _train(stack, request, ranks)
    if rank == 0 and request.evaluates and isinstance(stack, FromCheckout):
        answer["phase"] = "evaluate"
        stack.evaluate()


def _load(model: Any, variant: Variant) -> dict[str, tuple[list[int], int]]:
    """Return each tensor's shape and identity, by name."""
    state = model.state_dict()
    for arrays in variant.weights:
        for name, array in arrays.items():
            if name in state and array.shape == tuple(state[name].shape):
                state[name].set_value(paddle.to_tensor(array).astype(state[name].dtype))
    return {name: (list(one.shape), id(one)) for name, one in state.items()}


def _read(model: Any, request: Request) -> list[tuple[list[int], list[float]]]:
    """For each word, the best class of each time step and its probability."""
    model.eval()
    paths = []
    for start in range(0, len(request.words), _WORDS_AT_ONCE):
        with paddle.no_grad():
            outputs = model(paddle.to_tensor(request.words[start:][:_WORDS_AT_ONCE]))
        scores = _ctc_output(outputs, request).numpy()
        paths += [(one.argmax(1).tolist(), one.max(1).tolist()) for one in scores]
    return paths


def _train(stack: BuiltIn | FromCheckout, request: Request, ranks: int) -> dict[str, Any]:
    model, steps = stack.model, request.steps
    if ranks > 1:
        paddle.distributed.init_parallel_env()
        model = paddle.DataParallel(model)
    np.random.seed(paddle.distributed.get_rank())
    loader = stack.loader()
    optimizer = stack.optimizer(len(loader))
    trained = [one for one in stack.model.parameters() if not one.stop_gradient]
    model.train()
    losses, time_steps, has_gradient = [], [], False
    for batch in islice(chain.from_iterable(repeat(loader, steps)), steps):
        outputs, loss = stack.forward(model, batch)
        loss.backward()
        has_gradient |= any(one.grad is not None and one.grad.numpy().any() for one in trained)
        optimizer.step()
        optimizer.clear_grad()
        losses.append(loss.numpy().item())
        time_steps += [_ctc_output(outputs, request).shape[1]] if request.has_ctc_head else []
    return {
        "losses": losses,
        "has_gradient": bool(has_gradient),
        "batch_shape": list(batch[0].shape),
        "time_steps": min(time_steps, default=None),
        "digest": hashlib.sha256(b"".join(one.numpy().tobytes() for one in trained)).hexdigest(),
    }


def _ctc_output(outputs: Any, request: Request) -> Any:
    """Distillation and MultiHead wrap it in dicts."""
    keys = (request.student, "head_out", "ctc")
    while isinstance(outputs, dict):
        outputs = outputs[next(key for key in keys if key in outputs)]
    return outputs[-1] if isinstance(outputs, (list, tuple)) else outputs
