"""One rank of the model check: build, load, read some words, and take a few steps."""

import hashlib
import os
import threading
import traceback
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import numpy as np
import paddle

from tensormill.core.errors import UserError
from tensormill.core.records import write_json
from tensormill.ocr.configs.document import networks, student
from tensormill.ocr.configs.splits import transforms_of
from tensormill.ocr.model.built_in import BuiltIn
from tensormill.ocr.model.checkout import FromCheckout, import_checkout
from tensormill.ocr.model.reading import decoded
from tensormill.ocr.model.request import Request, Variant, answer_path
from tensormill.ocr.model.word_images import WordImages
from tensormill.ocr.weights.files import read_params
from tensormill.ocr.weights.fit import Slot, fit_of

_WORDS_AT_ONCE = 8


def run_trial(folder: Path, rank: int, ranks: int) -> None:
    """The answer holds all that was learnt before a failure, and the phase in which it came."""
    threading.Thread(target=_die_with_parent, daemon=True).start()
    answer: dict[str, Any] = {"paddle": paddle.__version__, "phase": "import"}
    try:
        _try(Request.read(folder), rank, ranks, answer)
    except (Exception, SystemExit) as error:  # a checkout can raise anything, or exit
        traceback.print_exc()
        answer["failure"] = _explained(error)
    write_json(answer_path(folder, rank), answer)


def _try(request: Request, rank: int, ranks: int, answer: dict[str, Any]) -> None:
    paddle.set_device("cpu")
    if request.checkout:
        import_checkout(request.checkout)
    for name in sorted(request.variants) if rank == 0 else ["given"]:  # `given` comes last
        answer["phase"], variant = "build", request.variants[name]
        paddle.seed(0)
        stack = FromCheckout(variant) if request.checkout else BuiltIn(variant)
        answer["parameters"] = sum(int(one.size) for one in stack.model.parameters())
        answer[name] = {"fit": _load(stack.model, variant) if variant.weights else None}
        answer["phase"] = "run"
        if rank == 0 and variant.classes and request.words:
            answer[name] |= _read(stack.model, variant, request.words)
    if request.steps:
        answer["phase"] = "train"
        answer["training"] = _train(stack, variant, request.steps, ranks)


def _load(model: Any, variant: Variant) -> dict[str, Any]:
    state = model.state_dict()
    slots = {name: Slot(tuple(one.shape), id(one)) for name, one in state.items()}
    offered: dict[str, tuple[int, ...]] = {}
    for prefix, path in variant.weights:
        for short, array in read_params(Path(path)).arrays.items():
            if (name := prefix + short) in slots and array.shape == slots[name].shape:
                state[name].set_value(paddle.to_tensor(array).astype(state[name].dtype))
                offered[name] = array.shape
            offered.setdefault(name, array.shape)
    return fit_of(slots, offered)


def _read(model: Any, variant: Variant, words: list[tuple[str, str]]) -> dict[str, Any]:
    split = "Eval" if variant.document["Eval"] else "Train"
    if (images := WordImages.of(transforms_of(variant.document, split))) is None:
        return {}
    model.eval()
    readings = []
    for start in range(0, len(words), _WORDS_AT_ONCE):
        batch = np.stack([images.tensor(Path(path)) for path, _ in words[start:][:_WORDS_AT_ONCE]])
        with paddle.no_grad():
            scores = _ctc_output(model(paddle.to_tensor(batch)), variant).numpy()
        readings += [decoded(one, variant.classes) for one in scores]
    return {"readings": readings, "time_steps": {split: scores.shape[1]}}


def _train(
    stack: BuiltIn | FromCheckout, variant: Variant, steps: int, ranks: int
) -> dict[str, Any]:
    model = stack.model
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
        losses.append(float(loss))
        time_steps += [_ctc_output(outputs, variant).shape[1]] if variant.classes else []
    return {
        "losses": losses,
        "has_gradient": bool(has_gradient),
        "batch_shape": list(batch[0].shape),
        "time_steps": min(time_steps, default=None),
        "digest": hashlib.sha256(b"".join(one.numpy().tobytes() for one in trained)).hexdigest(),
    }


def _ctc_output(outputs: Any, variant: Variant) -> Any:
    """Distillation and MultiHead wrap it in dicts."""
    keys = (student(list(networks(variant.document)))[:-1], "head_out", "ctc")
    while isinstance(outputs, dict):
        outputs = outputs[next(key for key in keys if key in outputs)]
    return outputs[-1] if isinstance(outputs, list | tuple) else outputs


def _explained(error: BaseException) -> str:
    if isinstance(error, UserError):
        return error.message
    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{Path(frame.filename).name}:{frame.lineno}"
    text = " ".join(str(error).split())[:300] or frame.line
    return f"{type(error).__name__} at {where}: {text}"


def _die_with_parent() -> None:
    os.read(0, 1)  # the parent never writes, so this ends when it does
    os._exit(1)
