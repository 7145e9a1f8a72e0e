"""How prep_bin's time and memory grow with a dataset, and what a run with nothing to do takes.

    ./run python bench/prep_bin_scale.py PHOTOS [--counts 5000 50000]

PHOTOS is a folder of JPEGs, from which each count is made. 50,000 images need 36 GB in TMPDIR.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from job_watch import watch
from photo_sets import prep_bin, seconds, write_varied_folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--counts", type=int, nargs=2, default=[5_000, 50_000])
    args = parser.parse_args()
    costs = []
    idle_on_demo = []
    idle_on_large = []
    with tempfile.TemporaryDirectory() as demo:
        seconds(["tensormill", "init"], Path(demo))
        seconds(prep_bin(), Path(demo))
        for count in args.counts:
            with tempfile.TemporaryDirectory() as name:
                write_varied_folder(args.photos, count, Path(name, "data"))
                Path(name, "config.yaml").write_text("images: {val: {source: data}}")
                costs.append(watch(prep_bin(), Path(name), seconds_between_looks=0.1))
                if count == args.counts[1]:
                    for _ in range(5):
                        idle_on_demo.append(seconds(prep_bin(), Path(demo)))
                        idle_on_large.append(seconds(prep_bin(), Path(name)))

    small, large = costs
    rows = [("the whole command, s", small["snakemake"].seconds, large["snakemake"].seconds)]
    for job in large:
        if job in small:
            rows.append((f"{job}, MB", small[job].megabytes, large[job].megabytes))
    print(f"{'images':24}{args.counts[0]:>10,}{args.counts[1]:>10,}{'ratio':>8}")
    for label, first, second in rows:
        print(f"{label:24}{first:10.0f}{second:10.0f}{second / first:8.1f}")
    on_demo = statistics.median(idle_on_demo)
    on_large = statistics.median(idle_on_large)
    print(
        f"nothing to do: {on_demo:.2f} s on the demo, {on_large:.2f} s, {on_large / on_demo:.2f}x"
    )


if __name__ == "__main__":
    main()
