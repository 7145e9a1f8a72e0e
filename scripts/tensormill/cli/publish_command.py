"""`tensormill publish`: one upload, with no config file."""

from argparse import ArgumentParser

from tensormill.cli.flags import add_storage_flags, storage_section
from tensormill.config.load import check_config
from tensormill.core.errors import UserError
from tensormill.sources.location import local_path
from tensormill.training.jobs import publish_result
from tensormill.training.requests import PublishRequest
from tensormill.training.runs import unfinished_runs


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    add = parser.add_argument
    add("result", metavar="DIR", type=local_path, help="a folder with a manifest.json")
    add("to", metavar="TO", help="an s3:// or obs:// prefix, or a folder")
    add("--replace", action="store_true", help="overwrite files that differ there")
    add("--unfinished", action="store_true", help="DIR is a failed run; it goes to TO/unfinished/")
    add("--allow-secret", action="append", metavar="NAME", help="upload files with its value")
    add_storage_flags(add)
    args = parser.parse_args(arguments)
    folder = args.result.resolve()
    if args.unfinished and folder not in unfinished_runs(folder.parent):
        raise UserError(f"{args.result} is no unfinished run. Name one, or leave out --unfinished.")
    config = check_config({"storage": storage_section(args)}, "tensormill publish")
    request = PublishRequest(
        what="failed" if args.unfinished else "result",
        folder=folder if args.unfinished else args.result,
        to=args.to,
        replace=args.replace,
        storage=config.storage.plain(),
        allow_secrets=tuple(args.allow_secret or ()),
    )
    publish_result(request)
