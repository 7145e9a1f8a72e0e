"""Perplexity and the KL divergence, against plain computations on the whole logits."""

import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from scipy.special import log_softmax, softmax

from support import sequences
from support.scenarios.next_tokens import LENGTH, WIDTH, export_sentences, next_logits
from support.scoring import last_score, refusal, score, write_results
from tensormill.core.tables import read_table
from tensormill.scoring import next_tokens
from tensormill.scoring.divergence import Divergence
from tensormill.scoring.next_tokens import Block, predictions_of
from tensormill.scoring.tasks import language_model

TASK = {"task": "language_model"}
STREAM = {"format": "stream"}


def logits_of(tensors, **keys):
    return {sample: next_logits(tensors, sample, lead=4, **keys) for sample in tensors.samples}


def write(tensors, logits, change=lambda values: [values], form="npy", folder="npu"):
    write_results(tensors, lambda sample, _: change(logits[sample]), form, folder)


def predicted(tensors, logits):
    """The log-probabilities at every position that predicts a token, and those tokens."""
    logs, targets = [], []
    for sample in tensors.samples:
        inputs = tensors.tensors(sample)
        is_real = inputs["attention_mask"] > 0
        logs.append(log_softmax(logits[sample][is_real][:-1].astype(float), axis=1))
        targets.append(inputs["input_ids"][is_real][1:])
    return np.concatenate(logs), np.concatenate(targets)


def perplexity(tensors, logits):
    logs, targets = predicted(tensors, logits)
    return np.exp(-logs[np.arange(len(logs)), targets].mean())


def kl(theirs, ours):
    return (np.exp(theirs) * (theirs - ours)).sum(axis=1)


@pytest.mark.parametrize(
    ("dataset", "recipe"),
    [(None, {}), (STREAM, {}), (None, {"pad_side": "left"}), (None, {"length": [8, LENGTH]})],
)
def test_perplexity_is_over_the_real_tokens(cli, dataset, recipe):
    tensors = export_sentences(dataset=dataset, **recipe)
    logits = logits_of(tensors)
    for sample, values in logits.items():
        values[tensors.tensors(sample)["attention_mask"] == 0] = np.nan
    write(tensors, logits, form="bin")
    found = score(cli, **TASK)
    assert found["perplexity"] == pytest.approx(perplexity(tensors, logits), rel=1e-6)
    assert found["tokens"] == len(predicted(tensors, logits)[1])
    assert (found["count"], found["unit"]) == (len(logits), "block" if dataset else "text")


@pytest.mark.parametrize("dataset", [STREAM, None])
def test_with_overlap_each_token_is_predicted_once(cli, dataset):
    tensors = export_sentences(dataset=dataset, length=10, overlap=3)
    write(tensors, logits_of(tensors))
    words = len(Path("a.txt").read_text().split())
    ends = 1 if dataset else len(tensors.samples)  # each window of a plain text has its own [SEP]
    assert score(cli, **TASK)["tokens"] == words + ends


def with_filler(value):
    return lambda logits: [np.pad(logits - 50, ((0, 0), (0, 128 - WIDTH)), constant_values=value)]


@pytest.mark.parametrize(
    "change",
    [
        lambda logits: [log_softmax(logits, axis=1)],
        lambda logits: [softmax(logits, axis=1)],
        lambda logits: [logits.T.copy()],
        lambda logits: [np.ones((2, LENGTH, 4), "f4"), logits],
        with_filler(0),
        with_filler(-np.inf),
    ],
)
def test_the_form_of_the_logits_changes_nothing(cli, change):
    tensors = export_sentences(dataset=STREAM)
    logits = logits_of(tensors)
    write(tensors, logits, folder="cpu")
    write(tensors, logits, change)
    found = score(cli, **TASK, against="cpu")
    assert found["perplexity"] == pytest.approx(perplexity(tensors, logits), rel=1e-5)
    assert found["kl"] < 1e-9
    assert found["top1_agreement"] == 1


def test_a_device_may_give_only_the_real_tokens_logits(cli):
    tensors = export_sentences(dataset=STREAM)
    logits = logits_of(tensors)
    masks = {sample: tensors.tensors(sample)["attention_mask"] > 0 for sample in logits}
    assert not masks[tensors.samples[-1]].all()
    write(tensors, {sample: logits[sample][masks[sample]] for sample in logits}, form="bin")
    assert score(cli, **TASK)["perplexity"] == pytest.approx(perplexity(tensors, logits))


def test_a_known_vocabulary_leaves_out_any_filler():
    rng = np.random.default_rng(0)
    block = Block(rng.integers(50, size=9), np.arange(9), length=9, first=1)
    logits = rng.normal(size=(9, 61))
    found = predictions_of(logits, block, 50, np.arange(0))
    expected = log_softmax(logits[:-1, :50], axis=1)[np.arange(8), block.targets]
    assert found.log_probability == pytest.approx(expected, abs=1e-6)


def test_the_comparison_and_its_limits(cli):
    tensors = export_sentences(dataset=STREAM)
    theirs, noise = logits_of(tensors), logits_of(tensors, seed=1)
    ours = {sample: 0.6 * theirs[sample] + 0.3 * noise[sample] for sample in theirs}
    block = tensors.samples[2]
    ours[block][5, sequences.VOCABULARY.index("[CLS]")] = 30
    write(tensors, theirs, folder="cpu")
    write(tensors, ours)
    rise = perplexity(tensors, ours) / perplexity(tensors, theirs) - 1
    found = score(cli, **TASK, against="cpu", require={"drop": rise + 0.01})["against"]

    (their_logs, _), (our_logs, _) = predicted(tensors, theirs), predicted(tensors, ours)
    assert found["kl"] == pytest.approx(kl(their_logs, our_logs).mean(), rel=1e-5)
    assert found["top1_agreement"] == (their_logs.argmax(1) == our_logs.argmax(1)).mean()
    assert found["interval"][0] < found["difference"] < found["interval"][1]
    words = [sequences.VOCABULARY[token] for token in tensors.tensors(block)["input_ids"]]
    first = next(read_table(Path("score/moved.tsv")))
    assert (first["source"], first["position"], first["truth"]) == (block.stem, "6", words[6])
    assert first["context"].replace("\\n", " ").split() == words[:6]
    assert first["context"] in Path("score/report.html").read_text()

    message = refusal(cli, **TASK, against="cpu", require={"drop": rise - 0.01, "kl": 0.01})
    assert f"perplexity is {rise:.2%} above that of reference" in message
    assert "KL divergence is" in message
    assert "For 2%, write 0.02" in refusal(cli, **TASK, against="cpu", require={"drop": 2})


@pytest.mark.parametrize(("shift", "cause"), [(1, "masked language model"), (-1, "shifted by one")])
def test_logits_of_other_positions_fail(cli, shift, cause):
    tensors = export_sentences()
    write(tensors, logits_of(tensors), lambda logits: [np.roll(logits, shift, axis=0)])
    assert cause in refusal(cli, **TASK)
    assert last_score()["failures"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda logits: [logits[:, :64]], "64 logits for each position"),
        (lambda logits: [logits[-1:]], "logits for 1 positions"),
        (lambda logits: [logits * np.float32("nan")], "NaN or infinite"),
        (lambda logits: [(logits * 10).astype("i1")], "quantised codes"),
        (lambda logits: [softmax(logits * 30, axis=1).astype("f2")], "a probability of 0"),
    ],
)
def test_what_gives_no_perplexity_is_refused(cli, change, cause):
    tensors = export_sentences()
    write(tensors, logits_of(tensors), change)
    assert cause in refusal(cli, **TASK)


def test_a_trial_run_scores_the_first_blocks(cli):
    tensors = export_sentences(dataset=STREAM)
    write_results(tensors, lambda s, _: s in tensors.samples[:3] and [next_logits(tensors, s)])
    assert "missing" in refusal(cli, **TASK)
    found = score(cli, **TASK, partial=True)
    assert (found["count"], found["left_out"]) == (3, len(tensors.samples) - 3)


def decoder(path, table, by_position):
    """With the inputs and outputs that optimum gives one. Its logits depend on all of them."""

    def declared(name, *shape, dtype=TensorProto.INT64):
        return helper.make_tensor_value_info(name, dtype, shape)

    nodes = [
        helper.make_node("Gather", ["table", "input_ids"], ["of_tokens"]),
        helper.make_node("Gather", ["by_position", "position_ids"], ["of_positions"]),
        helper.make_node("Size", ["past_key_values.0.key"], ["past"]),
        helper.make_node("Gather", ["by_position", "past"], ["of_past"]),
        helper.make_node("Sum", ["of_tokens", "of_positions", "of_past"], ["logits"]),
        helper.make_node("Unsqueeze", ["of_tokens", "one"], ["present.0.key"]),
    ]
    inputs = [declared(name, "batch", "tokens") for name in ("input_ids", "position_ids")]
    inputs.append(declared("past_key_values.0.key", "batch", 2, "past", 4, dtype=TensorProto.FLOAT))
    outputs = [
        declared("logits", "batch", "tokens", table.shape[1], dtype=TensorProto.FLOAT),
        declared("present.0.key", "batch", 1, "tokens", table.shape[1], dtype=TensorProto.FLOAT),
    ]
    weights = {"table": table, "by_position": by_position, "one": np.int64([1])}
    constants = [numpy_helper.from_array(values, name) for name, values in weights.items()]
    graph = helper.make_graph(nodes, "decoder", inputs, outputs, constants)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)


def counting_model(count, width):
    """An export in which each word follows the one before, and the weights of a model of it."""
    Path("a.txt").write_text(" ".join(f"w{number % 100}" for number in range(count)))
    tensors = sequences.export_texts("a.txt", STREAM, length=LENGTH)
    rng = np.random.default_rng(0)
    table = rng.normal(size=(WIDTH, width)).astype("f4")
    table[np.arange(WIDTH - 1), np.arange(1, WIDTH)] += 9
    return tensors, table, rng.normal(size=(LENGTH, width)).astype("f4") / 4


@pytest.mark.parametrize("keys", [{}, {"batch": 3}, {"signature": {"logits": {}}}])
def test_an_onnx_decoder_runs_as_it_was_exported(cli, keys):
    tensors, table, by_position = counting_model(70, width=WIDTH)
    decoder("gpt.onnx", table, by_position)
    ids = {sample: tensors.tensors(sample)["input_ids"] for sample in tensors.samples}
    logits = {sample: table[ids[sample]] + by_position + by_position[0] for sample in ids}
    found = score(cli, "gpt.onnx", **TASK, **keys)
    assert found["perplexity"] == pytest.approx(perplexity(tensors, logits), rel=1e-5)


def test_memory_does_not_grow_with_a_streams_logits(cli, monkeypatch):
    monkeypatch.setattr(next_tokens, "_WHOLE_POSITIONS", 16)
    monkeypatch.setattr(language_model, "_MOVED_IN_TABLE", 5)
    width = 20_001
    tensors, table, by_position = counting_model(100 * LENGTH, width)
    decoder("gpt.onnx", table, by_position)
    decoder("other.onnx", table * np.float32(0.9), by_position)
    tracemalloc.start()
    found = score(cli, "other.onnx", **TASK, against="gpt.onnx")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert found["kl"] > 0
    assert peak < len(tensors.samples) * LENGTH * width * 4 / 2  # half of one run's logits


@pytest.mark.parametrize("noise", [0.01, 0.3, 1.5])
def test_the_estimated_divergence_is_near_the_exact_one(noise):
    """With a long tail, as a language has."""
    rng = np.random.default_rng(0)
    count, width = 1000, 3000
    zipf = rng.permuted(np.tile(-np.log(np.arange(1, width + 1)), (count + 1, 1)), axis=1)
    theirs = zipf * rng.uniform(0.9, 1.6, (count + 1, 1))
    ours = theirs + rng.normal(size=theirs.shape) * noise
    block = Block(rng.integers(width, size=count + 1), np.arange(count + 1), count + 1, first=1)
    kept = [predictions_of(side, block, width, np.arange(0, count, 4)) for side in (ours, theirs)]
    divergence = Divergence()
    divergence.add(*kept)
    exact = kl(log_softmax(theirs[:-1], axis=1), log_softmax(ours[:-1], axis=1))
    assert divergence.mean == pytest.approx(exact.mean(), rel=0.03)
