"""The whole prep_bin command on sentences, beside a loop over BERT's tokenizer.

    ./run python bench/texts_speed.py SST2_TSV [--count 100000] [--repeats 3] [--model NAME]
        [--pip TENSORMILL] [--earlier TENSORMILL]

Each sentence joins the start of one of the file's to the end of another, so that few are the same.
"""

import argparse
import random
import tempfile
from pathlib import Path

from photo_sets import prep_bin
from rounds import EARLIER, OURS, Rounds, warm_up
from tensormill.cli.rule_env import rule_python

LOOP = """
import csv, os, sys
from transformers import AutoTokenizer
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
names = ["input_ids", "attention_mask", "token_type_ids"]
for name in names:
    os.makedirs(f"out/{name}")
with open("texts.tsv", newline="") as file:
    for number, row in enumerate(csv.DictReader(file, delimiter="\\t", quoting=csv.QUOTE_NONE)):
        inputs = tokenizer(
            row["sentence"], padding="max_length", max_length=128, truncation=True,
            return_tensors="np",
        )
        for name in names:
            inputs[name].tofile(f"out/{name}/{number:06}.bin")
"""


def write_sentences(original: Path, count: int, out: Path) -> None:
    rows = [line.split("\t")[0].split() for line in original.read_text().splitlines()[1:]]
    chance = random.Random(0)
    lines = ["sentence\tlabel\n"]
    for number in range(count):
        first, second = chance.sample(rows, 2)
        words = first[: len(first) // 2] + second[len(second) // 2 :]
        lines.append(f"{' '.join(words)}\t{number % 2}\n")
    out.write_text("".join(lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", type=Path)
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--model", default="google-bert/bert-base-uncased")
    parser.add_argument("--pip", default="tensormill")
    parser.add_argument("--earlier")
    args = parser.parse_args()
    config = "texts: {val: {source: texts.tsv, recipes: [bert]}}\n"
    config += f"recipes: {{bert: {{huggingface: {args.model}, length: 128}}}}"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_sentences(args.sentences, 8, folder / "texts.tsv")
        warm_up(folder, config, [args.pip, args.earlier])
        write_sentences(args.sentences, args.count, folder / "texts.tsv")
        rounds = Rounds(f"{args.count:,} sentences", folder)
        for number in range(args.repeats):
            rounds.time("a loop", [rule_python("sequences"), "-s", "-c", LOOP, args.model], "out")
            # Creating files is slower just after so many were deleted, so none is until the end.
            (folder / "out").rename(folder / f"out-{number}")
            for label, program in ((EARLIER, args.earlier), (OURS, args.pip)):
                if program:
                    rounds.time(label, prep_bin(program), "results/texts/val/bert/bin")
                    for made in ("results", "work", ".snakemake"):
                        (folder / made).rename(folder / f"{made}-{label}-{number}")
        rounds.print()


if __name__ == "__main__":
    main()
