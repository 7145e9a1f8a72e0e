"""The verdict in a few lines, from report.json."""

from collections.abc import Iterator
from typing import Any

from tensormill.core.phrases import counted, examples
from tensormill.ocr.data.outcome import VERDICTS
from tensormill.ocr.weights.fit import percent

Report = dict[str, Any]


def fact_lines(report: Report) -> list[str]:
    facts = [("config", _config(report))]
    facts += [(name, _split(report, name)) for name in report["data"]]
    facts += _weights(report["weights"]) if report["weights"] else ()
    if report["model"]["checked"]:
        facts.append(("model", _model(report["model"])))
    gaps = [f"{gap['area']} not checked: {gap['message']}" for gap in report["not_checked"]]
    return [*(f"  {title:8} {text}" for title, text in facts), *gaps]


def listed(title: str, items: list[str], most: int | None = None) -> list[str]:
    shown = [f"  {item}" for item in items[:most]]
    more = [f"  and {len(items) - len(shown):,} more, in report.json"] * (len(items) > len(shown))
    return [title, *shown, *more] if items else []


def messages(findings: list[dict[str, Any]]) -> list[str]:
    return [one["message"] + " [repaired]" * one["repaired"] for one in findings]


def _config(report: Report) -> str:
    config, dictionary = report["config"], report["dictionary"]
    facts = [str(config[key]) for key in ("model_type", "algorithm") if config.get(key)]
    if dictionary and dictionary["classes"]:
        facts.append(counted(dictionary["classes"], "class", "classes"))
    return f"{config['file']}: {', '.join(facts)}" if facts else str(config["file"])


def _split(report: Report, name: str) -> str:
    data = report["data"][name]
    verdicts = ", ".join(f"{data[one]:,} {one}" for one in VERDICTS if data[one])
    text = counted(data["lines"], "line") + (f": {verdicts}" if verdicts else "")
    if not (batches := report["batches"].get(name)):
        return text
    text += f"; {batches['samples']:,} drawn an epoch" * (batches["samples"] != data["lines"])
    sizes = "/".join(map(str, dict.fromkeys(batches["sizes"])))
    text += f"; {counted(batches['per_rank'], 'batch', 'batches')} of {sizes}"
    return f"{text} on each of {batches['ranks']} ranks" if batches["ranks"] > 1 else text


def _weights(weights: Report) -> Iterator[tuple[str, str]]:
    for file in weights["files"]:
        facts = [counted(file["tensors"], "tensor")]
        facts += [one for one in file["types"] if one.endswith("float16")]
        facts += [f"epoch {file['epoch']}"] * (file["epoch"] is not None)
        facts += [f"best {k} {v:.3f}" for k, v in file["best"].items() if k in ("acc", "hmean")]
        yield "weights", f"{file['file']}: {', '.join(facts)}"
    if not weights["named"]:
        yield "weights", "none: training starts from scratch"
    for suffix, when in (("", ""), ("_once_fixed", "once fixed, ")):
        if fit := weights[f"fit{suffix}"]:
            parts = ", ".join(f"{k} {percent(one['share'])}" for k, one in fit["parts"].items())
            yield "loaded", f"{when}{fit['loaded']} of {fit['of']} tensors: {parts}"
        if reading := weights[f"reading{suffix}"]:
            wrong = [one for one in reading["samples"] if one["read"] != one["label"]]
            shown = [f"{one['label']!r} as {one['read']!r}" for one in wrong[:2]]
            text = f"{when}{reading['exact']} of {counted(reading['images'], 'image')} exactly"
            yield "reads", text + f"; {examples(shown)}" * bool(shown)


def _model(model: Report) -> str:
    if model["parameters"] is None:
        return "does not build"
    text = f"built by {model['built_by']}, {model['parameters']:,} parameters"
    if not model["losses"]:
        return f"{text}; no training step taken"
    losses = model["losses"][0]
    first, last = ("not finite" if one is None else f"{one:.3g}" for one in (losses[0], losses[-1]))
    ranks = f" on {model['ranks']} ranks" * (model["ranks"] > 1)
    text += f"; {counted(len(losses), 'step')}{ranks}, loss {first} to {last}"
    return f"{text}; 1 batch evaluated" if model["evaluated"] else text
