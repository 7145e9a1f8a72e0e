"""What is wrong with a page's examples and links. Each check yields (line, fault)."""

import argparse
import ast
import doctest
import inspect
import pkgutil
import re
import subprocess
import sys
import typing
from contextlib import suppress
from functools import cache, partialmethod
from unittest import mock
from urllib.parse import unquote, urlsplit

from pydantic import ValidationError

from docs.pages import Page, split_commands
from support.files import REPOSITORY
from tensormill.cli.main import main
from tensormill.config.load import check_config
from tensormill.config.model import Config
from tensormill.config.yaml_file import parse_yaml
from tensormill.core.errors import UserError
from tensormill.core.phrases import did_you_mean
from tensormill.scoring.options import KINDS

_ENTRY_MODELS = [
    typing.get_args(field.annotation)[-1]
    for field in Config.model_fields.values()
    if typing.get_origin(field.annotation) is dict
]
_SNAKEFILE = re.compile(r"(?m)^(rule \w+:|module \w+:|use rule )")


def added(config, addition):
    """As a reader would paste it: entries join their section, and replace their namesakes."""
    return config | {key: config.get(key, {}) | (addition[key] or {}) for key in addition}


def config_faults(page):
    """A YAML block is a config, which may use the names that blocks above it define, or some keys
    of one entry. One with no key of ours, nor one that is nearly ours, is another program's."""
    above = {}
    for block in page.blocks("yaml"):
        try:
            document = parse_yaml(block.text, "the block")
            if _is_config(document):
                above = added(above, document)
                with suppress(UserError):
                    check_config(document, "the block")
                    continue
                check_config(_with_datasets(above), "the block")
            else:
                _check_entry(document)
        except UserError as error:
            yield block.line, " ".join([error.message, *error.items])


def _is_config(document):
    is_sections = all(isinstance(one, dict | None) for one in document.values())
    names, keys = Config.model_fields, filter(str.islower, document)  # PaddleOCR has `Train`
    return is_sections and any(key in names or did_you_mean(key, names) for key in keys)


def _with_datasets(config):
    """A page about scores need not show the datasets that they are of."""
    if any(kind in config for kind in KINDS):
        return config
    for score in config.get("scores", {}).values():
        for kind in (one for one in KINDS if one in score):
            dataset, _, recipe = score[kind].partition("/")
            recipes = {recipe, *config.get(kind, {}).get(dataset, {}).get("recipes", ())}
            config = added(config, {kind: {dataset: {"source": "x", "recipes": sorted(recipes)}}})
    return config


def _check_entry(keys):
    faults = []
    for model in (one for one in _ENTRY_MODELS if keys.keys() & one.all_fields().keys()):
        try:
            model.model_validate(keys)
            return
        except ValidationError as error:  # the entry's other keys are not shown
            own = [one for one in error.errors() if one["loc"] and one["loc"][0] in keys]
            if not own:
                return
            faults += (f"as a {model.__name__}, {one['loc']}: {one['msg']}." for one in own)
    if faults:
        raise UserError("the block:", faults)


def command_faults(page):
    """A command in a sentence may leave out required arguments, and one in a block may not."""
    whole = [(block.line, words, True) for block in page.blocks() for words in block.commands()]
    spans = (one for one in page.code_spans() if re.match(r"(\./run )?tensormill [a-z]", one[1]))
    mentioned = [(line, words, False) for line, text in spans for words in split_commands(text)]
    for line, words, is_whole in whole + mentioned:
        words = words[words[0] == "./run" :]
        fault = None
        if words[:2] == ["tensormill", "run"]:
            fault = _workflow_fault(words[2:], page, is_ours=True)
        elif words[:1] == ["snakemake"]:
            fault = _workflow_fault(words[1:], page, is_ours=False)
        elif words[:1] == ["tensormill"]:
            fault = _parser_fault(words[1:], is_whole)
        if fault:
            yield line, f"{' '.join(words)}: {fault}"


class _Parsed(BaseException):
    """Stops a command before it does anything. It holds the fault, if there is one."""


def _stop(parser, message):
    raise _Parsed(message)


def _parser_fault(arguments, is_whole):
    names = ("parse_known_args", "parse_known_intermixed_args")  # every other form calls one
    real = {name: getattr(argparse.ArgumentParser, name) for name in names}

    def parse_and_stop(parser, name, words=None, namespace=None):
        for action in parser._actions:
            action.required &= is_whole
        with mock.patch.multiple(argparse.ArgumentParser, **real):
            parsed, rest = real[name](parser, words, namespace)
        if parser.prog == "tensormill":  # it has only picked the command
            return parsed, rest
        raise _Parsed(rest and f"unrecognized arguments: {' '.join(rest)}")

    stopping = {name: partialmethod(parse_and_stop, name) for name in names}
    with mock.patch.multiple(argparse.ArgumentParser, **stopping, error=_stop):
        try:
            main(arguments)
        except _Parsed as stopped:
            return stopped.args[0]
        except SystemExit as ended:  # --help and --version end with 0
            return ended.code and "it is refused"
    return "its arguments were never parsed"


@cache
def _snakemake_parser():
    from snakemake.cli import get_argument_parser

    return get_argument_parser()


@cache
def _help_of_run():
    command = [sys.executable, "-c", "from tensormill.cli.main import main; main()", "run", "-h"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def _workflow_fault(arguments, page, is_ours):
    """`tensormill run` hands Snakemake every flag that is not its own."""
    arguments = [one for one in arguments if one not in ("-h", "--help", "--version")]
    try:
        with mock.patch.object(argparse.ArgumentParser, "error", _stop):
            parsed, rest = _snakemake_parser().parse_known_args(arguments)
    except _Parsed as stopped:
        return stopped.args[0]
    for flag in (one.partition("=")[0] for one in rest if one.startswith("-")):
        if not (is_ours and flag in re.findall(r"--?[\w-]+", _help_of_run())):
            return f"unrecognized argument: {flag}"
    files = [REPOSITORY / "Snakefile", *REPOSITORY.glob("rules/*.smk"), page.path]
    rules = {name for file in files for name in re.findall(r"rule (\w+):", file.read_text())}
    # Not paths, nor placeholders in capitals.
    names = [one for one in (*parsed.targets, *rest) if re.fullmatch(r"[a-z][\w-]*", one)]
    return next((f"there is no target {name}" for name in names if name not in rules), None)


def python_faults(page):
    for block in page.blocks("python"):
        if _SNAKEFILE.search(block.text):
            command = [sys.executable, "-m", "snakefmt", "-"]
            rules = re.sub(r"(?m)^ *\.\.\.\n", "", block.text)
            done = subprocess.run(command, input=rules, capture_output=True, text=True)
            if done.returncode:
                yield block.line, done.stderr[-300:]
            continue
        session = doctest.DocTestParser().get_examples(block.text)
        source = "".join(one.source for one in session) or block.text
        try:
            compile(source, str(page), "exec")
        except SyntaxError as error:
            yield block.line + (error.lineno or 0), error.msg
        else:
            yield from ((block.line + at, fault) for at, fault in _name_faults(ast.parse(source)))


def _name_faults(tree):
    """What it takes from tensormill must exist, and take the arguments that it is called with."""
    full_names = {"tensormill": "tensormill"}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for one in node.names:
                full_names[one.asname or one.name] = start + one.name
                yield from _use_faults(node, start + one.name)
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute | ast.Call):
            written = ast.unparse(node.func if isinstance(node, ast.Call) else node)
            first, dot, rest = written.partition(".")
            if first in full_names and re.fullmatch(r"[\w.]+", written):
                yield from _use_faults(node, full_names[first] + dot + rest)


def _use_faults(node, name):
    if name.partition(".")[0] != "tensormill":
        return
    try:
        found = pkgutil.resolve_name(name)
        if isinstance(node, ast.Call):
            inspect.signature(found).bind_partial(
                *(one for one in node.args if not isinstance(one, ast.Starred)),
                **{one.arg: one for one in node.keywords if one.arg},
            )
    except (ImportError, AttributeError, TypeError) as error:
        # The name exists if it gets as far as asking for PyTorch, which the tests' Python lacks.
        if not (isinstance(error, ImportError) and "torch" in str(error).lower()):
            yield node.lineno, f"{name}: {error}"


def link_faults(page):
    for line, link in page.links():
        address = urlsplit(link)
        if address.scheme:
            continue
        target = page.path.parent / unquote(address.path) if address.path else page.path
        if not target.exists():
            yield line, f"{link}: there is no such file"
        elif address.fragment and unquote(address.fragment) not in Page(target).anchors():
            yield line, f"{link}: there is no such heading"
