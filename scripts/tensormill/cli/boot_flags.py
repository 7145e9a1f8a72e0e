"""The command line of `boot`, to which a platform adds flags of its own, anywhere."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from tensormill.cli.flags import add_source_flags, as_config
from tensormill.config.model import Config
from tensormill.core.console import say
from tensormill.core.errors import UserError

_DATA_URL, _TRAIN_URL = ("--data_url", "--data-url"), ("--train_url", "--train-url")
_FLAG_OF_KEY = {
    ": data.url: ": ": --data_url: ",
    ": publish: ": ": --train_url: ",
}


def parse(parser: ArgumentParser, arguments: list[str]) -> Namespace:
    parser.usage = "%(prog)s --data_url A --train_url B [options] -- COMMAND..."
    parser.allow_abbrev = False  # a platform's --data is not our --data_url
    add = parser.add_argument
    add(*_DATA_URL, dest="source", metavar="A", required=True, help="a location; becomes {data}")
    add(*_TRAIN_URL, metavar="B", required=True, help="a prefix or a folder; gets result/")
    add("--code", action="append", metavar="LOCATION", help="becomes {code}")
    add("--cwd", metavar="PATH", help="where the command starts, such as {code}")
    add("--collect", action="append", metavar="PATH", help="also keep this; repeatable")
    add("--env", action="append", metavar="NAME=VALUE", help="for the command; repeatable")
    add("--secret", action="append", metavar="NAME", help="mask this variable too; repeatable")
    add("--work_dir", "--work-dir", type=Path, default=Path("boot-work"), help="default: boot-work")
    add_source_flags(parser)

    divide = arguments.index("--") if "--" in arguments else len(arguments)
    ours, command = arguments[:divide], arguments[divide + 1 :]
    for spellings in (_DATA_URL, _TRAIN_URL):
        if not any(word.partition("=")[0] in spellings for word in ours):
            ours += _take_last(command, spellings)
    args, others = parser.parse_known_args(ours)
    if not command:
        raise UserError("there is no command. Put it last, as in: -- bash train.sh {data} {out}")
    # Names only: a value may be a key.
    if ignored := [word.partition("=")[0] for word in others if word.startswith("--")]:
        say(f"Ignoring flags that are not boot's: {' '.join(ignored)}")
    args.command = command
    return args


def as_boot_config(args: Namespace) -> Config:
    if not all("=" in pair for pair in args.env or ()):
        raise UserError("--env takes NAME=VALUE. What is exported already needs no --env.")
    keys = {key: getattr(args, key) for key in ("command", "code", "cwd", "collect")}
    keys |= {"publish": args.train_url, "env": dict(pair.split("=", 1) for pair in args.env or ())}
    keys["secrets"] = args.secret
    try:
        return as_config("boot", "train", args, keys, source_key="data")
    except UserError as error:
        message = error.message.replace("train.command: ", "")
        for key, flag in _FLAG_OF_KEY.items():
            message = message.replace(key, flag)
        raise UserError(message, error.items) from None


def _take_last(words: list[str], spellings: tuple[str, ...]) -> list[str]:
    """Remove a flag of ours, and its value, that a platform has appended to the command."""
    for place in reversed(range(len(words))):
        flag, equals, _ = words[place].partition("=")
        if flag in spellings:
            taken = words[place : place + (1 if equals else 2)]
            del words[place : place + len(taken)]
            return taken
    return []
