"""The model check itself: build, load, read some words, take a few steps, and evaluate."""

from __future__ import annotations

import hashlib
from itertools import chain, islice, repeat
from typing import Any

import numpy as np
import paddle

from tensormill.ocr.trial.checkout import CheckoutTrainer, import_checkout
from tensormill.ocr.trial.crnn import CrnnTrainer
from tensormill.ocr.trial.protocol import (
    FIXED_MODEL,
    GIVEN_MODEL,
    BestPath,
    ModelTensor,
    ModelVariant,
    TrainingSteps,
    TrialAnswer,
    TrialRequest,
)

_WORDS_AT_ONCE = 8


def attempt(request: TrialRequest, rank: int, ranks: int, answer: TrialAnswer) -> None:
    """Fill `answer` along the way, so that a failure loses nothing that came before it."""
    answer.paddle_version = paddle.__version__
    answer.phase = "import"
    paddle.set_device("cpu")
    if request.checkout:
        import_checkout(request.checkout)
    if rank == 0 and FIXED_MODEL in request.variants:
        _build_and_read(request, FIXED_MODEL, rank, answer)
    trainer = _build_and_read(request, GIVEN_MODEL, rank, answer)
    if request.steps:
        answer.phase = "train"
        answer.training = _train(trainer, request, ranks)
    if rank == 0 and request.evaluates and isinstance(trainer, CheckoutTrainer):
        answer.phase = "evaluate"
        trainer.evaluate()


def _build_and_read(
    request: TrialRequest, name: str, rank: int, answer: TrialAnswer
) -> CrnnTrainer | CheckoutTrainer:
    answer.phase = "build"
    variant = request.variants[name]
    paddle.seed(0)
    trainer = CheckoutTrainer(variant) if request.checkout else CrnnTrainer(request, variant)
    answer.parameters = sum(int(parameter.size) for parameter in trainer.model.parameters())
    answer.tensors[name] = _load(trainer.model, variant)
    answer.phase = "run"
    if rank == 0 and request.words is not None:
        answer.paths[name] = _read(trainer.model, request)
    return trainer


def _load(model: Any, variant: ModelVariant) -> dict[str, ModelTensor]:
    state = model.state_dict()
    for arrays in variant.weights:
        for name, array in arrays.items():
            if name in state and array.shape == tuple(state[name].shape):
                state[name].set_value(paddle.to_tensor(array).astype(state[name].dtype))
    return {name: ModelTensor(tuple(tensor.shape), id(tensor)) for name, tensor in state.items()}


def _read(model: Any, request: TrialRequest) -> list[BestPath]:
    model.eval()
    paths = []
    for start in range(0, len(request.words), _WORDS_AT_ONCE):
        with paddle.no_grad():
            outputs = model(paddle.to_tensor(request.words[start : start + _WORDS_AT_ONCE]))
        for scores in _ctc_output(outputs, request).numpy():
            paths.append(BestPath(scores.argmax(axis=1).tolist(), scores.max(axis=1).tolist()))
    return paths


def _train(
    trainer: CrnnTrainer | CheckoutTrainer, request: TrialRequest, ranks: int
) -> TrainingSteps:
    model = trainer.model
    if ranks > 1:
        paddle.distributed.init_parallel_env()
        model = paddle.DataParallel(model)
    np.random.seed(paddle.distributed.get_rank())
    loader = trainer.loader()
    optimizer = trainer.optimizer(len(loader))
    trained = [tensor for tensor in trainer.model.parameters() if not tensor.stop_gradient]
    model.train()
    losses = []
    time_steps = []
    has_gradient = False
    batches = chain.from_iterable(repeat(loader, request.steps))  # an epoch may have only one
    for batch in islice(batches, request.steps):
        outputs, loss = trainer.forward(model, batch)
        loss.backward()
        if any(tensor.grad is not None and tensor.grad.numpy().any() for tensor in trained):
            has_gradient = True
        optimizer.step()
        optimizer.clear_grad()
        losses.append(loss.numpy().item())
        if request.has_ctc_head:
            time_steps.append(_ctc_output(outputs, request).shape[1])
    digest = hashlib.sha256(b"".join(tensor.numpy().tobytes() for tensor in trained))
    return TrainingSteps(
        losses=losses,
        has_gradient=has_gradient,
        batch_shape=list(batch[0].shape),
        time_steps=min(time_steps, default=None),
        digest=digest.hexdigest(),
    )


def _ctc_output(outputs: Any, request: TrialRequest) -> Any:
    """Batch x time x classes. Distillation and MultiHead wrap it in dicts."""
    keys = (request.student, "head_out", "ctc")
    while isinstance(outputs, dict):
        outputs = outputs[next(key for key in keys if key in outputs)]
    return outputs[-1] if isinstance(outputs, (list, tuple)) else outputs
