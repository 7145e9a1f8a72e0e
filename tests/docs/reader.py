"""A reader who does what a page says, block by block, and a stand-in for their Ascend board."""

import argparse
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import yaml

from docs.checks import added
from docs.pages import Page
from support.files import REPOSITORY, write_tree
from support.oracle import python_of
from support.project import environment, run_command


def follow(name, *headings, save_python_as=None, replacing=None):
    """The blocks under those headings, or all. A YAML block is added to config.yaml, and Python is
    run beside PyTorch unless it is to be saved. Returns what the shell's commands printed."""
    config, board, printed = {}, Board(), ""
    for block in Page(name).blocks():
        if headings and block.heading not in headings:
            continue
        text = block.text if replacing is None else block.text.replace(*replacing)
        if block.language == "yaml":
            config = added(config, yaml.safe_load(text))
            Path("config.yaml").write_text(yaml.safe_dump(config))
        elif block.language == "python" and save_python_as:
            Path(save_python_as).write_text(text)
        elif block.language == "python":
            run_command(python_of(REPOSITORY / "tests/oracles/torch-tests.yaml"), "-s", "-c", text)
        elif block.language == "sh" and text.startswith(("rsync", "atc")):
            for words in block.commands():
                board.run(words)
        elif block.language == "sh":
            printed += shell(text)
    return printed


def shell(script):
    path = f"{Path(sys.executable).parent}{os.pathsep}{environment()['PATH']}"
    return run_command("bash", "-ec", script, env=environment() | {"PATH": path}).output


class Board:
    """rsync, atc and ais_bench as far as the pages use them, with ONNX Runtime for the chip."""

    def __init__(self):
        self._home, self._compiled = Path(), {}

    def run(self, words):
        if words[:3] == ["python3", "-m", "ais_bench"]:
            self._ais_bench(words[3:])
        else:
            {"rsync": self._rsync, "atc": self._atc}[words[0]](words[1:])

    def _rsync(self, words):
        source, destination = words[-2], Path(words[-1].replace(":", ""))
        self._home = Path("board/home/HwHiAiUser")
        if source.endswith("/"):
            shutil.copytree(source, destination)
        else:
            shutil.copy(source, destination)

    def _atc(self, words):
        given = _parsed(words, "framework model output soc_version input_format input_shape")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # a later test's fork would hang on freeing a thread pool
        model = onnxruntime.InferenceSession(self._home / given.model, options)
        shapes = [f"{one.name}:{','.join(map(str, one.shape))}" for one in model.get_inputs()]
        assert given.input_shape == ";".join(shapes)
        self._compiled[f"{given.output}.om"] = model

    def _ais_bench(self, words):
        """It feeds the folders by position. The results come back in float16."""
        given = _parsed(words, "model input output output_dirname")
        model = self._compiled[given.model]
        folders = [sorted((self._home / one).glob("*.bin")) for one in given.input.split(",")]
        for files in zip(*folders, strict=True):
            inputs = {
                one.name: np.fromfile(file, _DTYPES[one.type]).reshape(one.shape)
                for one, file in zip(model.get_inputs(), files, strict=True)
            }
            outputs = enumerate(model.run(None, inputs))
            results = {f"{files[0].stem}_{n}.bin": one.astype("f2").tobytes() for n, one in outputs}
            write_tree(Path(given.output, given.output_dirname), results)


_DTYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64}


def _parsed(words, flags):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for flag in flags.split():
        parser.add_argument(f"--{flag}", required=True)
    return parser.parse_args(words)
