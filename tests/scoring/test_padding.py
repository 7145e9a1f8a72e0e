"""The padding of texts and clips is never compared, and nothing else is left out."""

from pathlib import Path

import numpy as np
import pytest
import soundfile

from support import sequences
from support.scenarios import all_scenarios
from support.scenarios.next_tokens import LINES, sentences
from support.scenarios.texts import ctc_path, logits_for
from support.scoring import refusal, score, write_results
from tensormill.explain.errors import Padding
from tensormill.scoring.real_positions import Extent, RealPositions

LENGTH = 32
SCENARIOS = all_scenarios()
FILLERS = {
    "zeros": lambda shape: np.zeros(shape),
    "nan": lambda shape: np.full(shape, np.nan),
    "garbage": lambda shape: np.random.default_rng(0).normal(size=shape) * 1e4,
}


def export_texts(count=8, **recipe):
    Path("a.txt").write_text("\n".join(sentences(0, count, longest=24)) + "\n")
    return sequences.export_texts("a.txt", LINES, **{"length": LENGTH} | recipe)


def is_real(tensors, sample):
    return RealPositions(tensors).mask(tensors.samples.index(sample), LENGTH)


def noise(sample, shape, seed=0):
    return np.random.default_rng([seed, int(sample.stem)]).normal(size=shape).astype("f4")


def filled(values, mask, axes, filler):
    values = values.copy()
    for axis in axes:
        padding = np.moveaxis(values, axis, 0)
        padding[~mask] = FILLERS[filler](padding[~mask].shape)
    return values


def write_pair(tensors, shape, axes, filler, forms=("npy", "npy")):
    """The device errs by 0.01 at every real position. Gives the lowest cosine of those."""
    cosines = []

    def device(sample, _):
        mask = is_real(tensors, sample)
        values = noise(sample, shape) + 0.01 * np.sign(noise(sample, shape, seed=1))
        ours, theirs = values, noise(sample, shape)
        for axis in axes:
            ours, theirs = ours.compress(mask, axis), theirs.compress(mask, axis)
        cosines.append(np.vdot(ours, theirs) / np.linalg.norm(ours) / np.linalg.norm(theirs))
        return [filled(values, mask, axes, filler)]

    write_results(tensors, lambda sample, _: [noise(sample, shape)], forms[0], "cpu")
    write_results(tensors, device, forms[1])
    return min(cosines)


def compared(cli, **keys):
    return score(cli, task="tensors", against="cpu", **keys)


@pytest.mark.parametrize("filler", FILLERS)
@pytest.mark.parametrize(
    ("shape", "axes", "forms"),
    [
        ((LENGTH, 48), [0], ("npy", "npy")),
        ((48, LENGTH), [1], ("npy", "bin")),
        ((LENGTH, LENGTH), [0], ("npy", "bin")),
        ((LENGTH, LENGTH), [1], ("npy", "npy")),
        ((LENGTH, 48), [0], ("bin", "bin")),
        ((48, LENGTH), [1], ("bin", "bin")),
        ((3, LENGTH, LENGTH), [1, 2], ("npy", "npy")),  # attention
        ((3, LENGTH, LENGTH), [1], ("npy", "npy")),  # layers, or a cache of keys
        ((LENGTH,), [0], ("npy", "npy")),
    ],
)
def test_only_the_real_tokens_are_compared(cli, shape, axes, forms, filler):
    cosine = write_pair(export_texts(), shape, axes, filler, forms)
    found = compared(cli)
    assert found["cosine_min"] == pytest.approx(cosine, abs=1e-6)
    assert found["max_error"] == pytest.approx(0.01, abs=1e-5)
    assert any("the padding there is not compared" in line for line in found["assumed"])


@pytest.mark.parametrize(
    "recipe",
    [
        {"pad_side": "left"},
        {"pad_side": "left", "inputs": ["input_ids"]},
        {"inputs": ["input_ids"]},
    ],
)
def test_the_padding_is_known_on_either_side_and_without_a_mask(cli, recipe):
    tensors = export_texts(**recipe)
    for sample in tensors.samples:
        assert (is_real(tensors, sample) == (tensors.tensors(sample)["input_ids"] != 0)).all()
    write_pair(tensors, (LENGTH, LENGTH), [0], "nan")
    assert compared(cli)["max_error"] == pytest.approx(0.01, abs=1e-5)


def test_a_function_shows_its_padding_by_its_mask(cli):
    Path("port.py").write_text(
        "import numpy as np\n"
        "def make(row):\n"
        f"    mask = (np.arange({LENGTH}) < len(str(row)) % 20 + 4).astype('i4')\n"
        "    return {'ids': mask * len(str(row)), 'input_mask': mask}\n"
    )
    Path("a.txt").write_text("\n".join(sentences(0, 4)) + "\n")
    tensors = sequences.export_texts("a.txt", LINES, python="port.py:make")
    assert 4 <= is_real(tensors, tensors.samples[0]).sum() < 24
    write_pair(tensors, (LENGTH, 48), [0], "garbage")
    assert compared(cli)["max_error"] == pytest.approx(0.01, abs=1e-5)


@pytest.mark.parametrize(("width", "form"), [(LENGTH, "npy"), (LENGTH, "bin"), (3 * LENGTH, "bin")])
@pytest.mark.parametrize("start", [10, LENGTH - 1])
def test_a_pooled_output_is_never_cut(cli, width, form, start):
    """Not even where the device's fault lies just where much of the padding would."""
    tensors = export_texts()
    start = start * width // LENGTH
    write_results(tensors, lambda sample, _: [noise(sample, width)], form, "cpu")
    fault = np.float32(np.arange(width) >= start) / 2
    write_results(tensors, lambda sample, _: [noise(sample, width) + fault], form)
    found = compared(cli)
    assert found["mean_error"] == pytest.approx(fault.mean())
    assert any("so all of it is compared" in line for line in found["assumed"])


@pytest.mark.parametrize(("shape", "place"), [((LENGTH, LENGTH), (1, -1)), ((LENGTH,), -1)])
def test_nan_outside_the_padding_is_refused(cli, shape, place):
    tensors = export_texts()

    def device(sample, _):
        values = noise(sample, shape)
        values[place] = np.nan
        return [values]

    write_results(tensors, lambda sample, _: [noise(sample, shape)], "npy", "cpu")
    write_results(tensors, device, "npy")
    assert "NaN or infinite" in refusal(cli, task="tensors", against="cpu")


@pytest.mark.parametrize("form", ["npy", "bin"])
@pytest.mark.parametrize("width", [LENGTH, 48])
def test_a_device_may_have_cut_the_padding_off(cli, width, form):
    tensors = export_texts()
    write_results(tensors, lambda sample, _: [noise(sample, (LENGTH, width))], "npy", "cpu")

    def device(sample, _):
        values = noise(sample, (LENGTH, width))[is_real(tensors, sample)]
        values[-1, -1] += 0.5
        return [values.astype("f2")]

    write_results(tensors, device, form)
    assert compared(cli)["max_error"] == pytest.approx(0.5, abs=0.005)


@pytest.mark.parametrize("form", ["npy", "bin"])
@pytest.mark.parametrize("width", [LENGTH, 48])
def test_a_transposed_output_is_turned_in_spite_of_its_padding(cli, width, form):
    tensors = export_texts()
    write_results(tensors, lambda sample, _: [noise(sample, (LENGTH, width))], "npy", "cpu")

    def device(sample, _):
        values = noise(sample, (LENGTH, width))
        return [filled(values, is_real(tensors, sample), [0], "garbage").T.copy()]

    write_results(tensors, device, form)
    assert compared(cli)["max_error"] == 0


def test_the_signature_overrules_what_was_assumed(cli):
    write_pair(export_texts(), (LENGTH, 48), [0], "zeros")
    assert compared(cli, signature={"0": {"sequence_axes": []}})["max_error"] > 1
    assert compared(cli, signature={"0": {"sequence_axes": 1}})["max_error"] < 0.02
    wrong = {"0": {"sequence_axes": 3}}
    assert "lacks an axis" in refusal(cli, task="tensors", against="cpu", signature=wrong)


def test_results_that_are_one_text_late_are_still_noticed(cli):
    tensors = export_texts(count=30)
    later = dict(zip(tensors.samples, tensors.samples[1:] + tensors.samples[:1], strict=True))
    write_results(tensors, lambda sample, _: [noise(sample, (LENGTH, 48))], "npy", "cpu")
    write_results(tensors, lambda sample, _: [noise(later[sample], (LENGTH, 48))], "npy")
    assert "shifted by 1 sample" in refusal(cli, task="tensors", against="cpu")


def test_a_users_metric_is_compared_without_padding(cli):
    write_pair(export_texts(), (LENGTH, 48), [0], "nan")
    Path("m.py").write_text(
        "def f(samples):\n    return {'top': max(float(s.outputs['0'].max()) for s in samples)}\n"
    )
    found = score(cli, task="custom", metric="m.py:f", against="cpu")
    assert found["against"]["max_error"] == pytest.approx(0.01, abs=1e-5)


@pytest.mark.parametrize("change", [*FILLERS, "cut"])
@pytest.mark.parametrize(
    "name", ["answering/span/two-outputs", "answering/span/one-output", "tagging/tags/logits"]
)
def test_tasks_on_tokens_ignore_the_padding(cli, name, change):
    scenario = SCENARIOS[name](cli, 0)
    if change == "cut":  # the scenario's texts all have one length
        source = Path("a.conll" if "tagging" in name else "q.jsonl")
        text = source.read_text().replace("who ?", "?", 3).replace("\n\n", "\nthe O\n\n", 3)
        source.write_text(text)
        vars(scenario.export).clear()
        vars(scenario.export).update(vars(sequences.export_texts(source, length=24)))
    tensors = scenario.export

    def device(sample, frame):
        mask = tensors.tensors(sample)["attention_mask"] > 0
        outputs = scenario.outputs(sample, frame)
        return [one[mask] if change == "cut" else filled(one, mask, [0], change) for one in outputs]

    write_results(tensors, scenario.outputs, "npy", "cpu")
    write_results(tensors, device, "bin")
    found = score(cli, **scenario.keys, against="cpu")
    assert (found["f1"], found["against"]["max_error"]) == (1, 0)


CLIPS = {"ab": 6480, "ba c": 9000, "cab": 12079, "a": 4000, "c b": 16000}  # and their samples
CLASSES = ["", "|", "a", "b", "c"]


def frames_of(samples):
    """As wav2vec2's convolutions count them."""
    for width, step in zip((10, 3, 3, 3, 3, 2, 2), (5, 2, 2, 2, 2, 2, 2), strict=True):
        samples = (samples - width) // step + 1
    return samples


def export_clips():
    Path("data").mkdir()
    for number, samples in enumerate(CLIPS.values()):
        soundfile.write(f"data/{number}.wav", np.full(samples, 0.1 * number), 16_000)
    Path("text").write_text("".join(f"{number} {text}\n" for number, text in enumerate(CLIPS)))
    Path("dict.txt").write_text("\n".join(CLASSES[1:]) + "\n")
    recipe = {"extends": "waveform", "length": 16_000}
    return sequences.export("audio", "data", recipe, {"labels": "text"})


@pytest.mark.parametrize("change", ["letters", "nan", "cut"])
def test_a_ctc_models_padding_is_neither_decoded_nor_compared(cli, change):
    tensors = export_clips()

    def logits(sample, last):
        text, samples = list(CLIPS.items())[int(sample.stem)]
        path = ctc_path(text.replace(" ", "|"), CLASSES, frames_of(samples))
        padding = [last] * (frames_of(16_000) - len(path))
        return logits_for(path + padding, len(CLASSES), int(sample.stem)), len(path)

    def device(sample, _):
        values, real = logits(sample, last=3)
        if change == "nan":
            values[real:] = np.nan
        return [values[:real] if change == "cut" else values]

    write_results(tensors, lambda sample, _: [logits(sample, last=2)[0]], "npy", "cpu")
    write_results(tensors, device, "bin")
    found = score(cli, task="transcription", dictionary="dict.txt", against="cpu")
    assert (found["cer"], found["against"]["value"], found["against"]["max_error"]) == (0, 0, 0)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((49, 64), [0]), ((50, 49), [1]), ((16_000,), [0]), ((70, 24), [0]), ((50,), [])],
)
def test_only_a_clips_own_frames_are_compared(cli, shape, axes):
    tensors = export_clips()

    def device(sample, _):
        values = noise(sample, shape)
        values.flat[-1 if not axes else 0] += 0.5
        samples = list(CLIPS.values())[int(sample.stem)]
        for axis in axes:
            real = frames_of(samples) if shape[axis] == 49 else -(-shape[axis] * samples // 16_000)
            values = filled(values, np.arange(shape[axis]) < real, [axis], "zeros")
        return [values]

    write_results(tensors, lambda sample, _: [noise(sample, shape)], "npy", "cpu")
    write_results(tensors, device, "npy")
    assert compared(cli)["max_error"] == pytest.approx(0.5)


@pytest.mark.parametrize("layers", [[(3, 2)] * 2, [(3, 2), (5, 3)], [(3, 2)] * 3])
def test_frames_are_counted_as_wenets_convolutions_count_them(layers):
    def frames(samples):
        count = samples
        for kernel, stride in [(400, 160), *layers]:
            count = (count - kernel) // stride + 1
        return count

    rng = np.random.default_rng(0)
    for real, padded in np.sort(rng.integers(24_000, 480_000, (200, 2))).tolist():
        extent = Extent(real, padded, rate=16_000, is_audio=True)
        assert extent.along(frames(padded)).sum() == frames(real)


def test_frames_are_counted_as_wav2vec2_counts_them():
    rng = np.random.default_rng(0)
    for real, padded in np.sort(rng.integers(8000, 480_000, (200, 2))).tolist():
        extent = Extent(real, padded, rate=16_000, is_audio=True)
        assert extent.fits(frames_of(padded))
        assert extent.along(frames_of(padded)).sum() == frames_of(real)


def test_explain_leaves_out_a_clips_padding_in_every_layer():
    padding = Padding({}, Extent(8079, 16_000, rate=16_000, is_audio=True))
    real = frames_of(8079)
    assert padding.removed(np.zeros((1, 49, 768))).shape == (1, real, 768)
    assert padding.removed(np.zeros((1, 12, 49, 49))).shape == (1, 12, real, real)
    assert padding.removed(np.zeros((1, 512, 3199))).shape == (1, 512, 1616)
    assert padding.removed(np.zeros((1, 50))).shape == (1, 50)
