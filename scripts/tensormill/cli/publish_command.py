"""`tensormill publish`: one upload, with no config file."""

from argparse import ArgumentParser

from tensormill.cli.flags import add_storage_flags, storage_section
from tensormill.config.load import check_config
from tensormill.sources.location import local_path
from tensormill.training.jobs import publish_result
from tensormill.training.requests import PublishRequest


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    add = parser.add_argument
    add("result", metavar="DIR", type=local_path, help="a folder with a manifest.json")
    add("to", metavar="TO", help="an s3:// or obs:// prefix, or a folder")
    add("--replace", action="store_true", help="overwrite files that differ there")
    add("--allow-secret", action="append", metavar="NAME", help="upload files with its value")
    add_storage_flags(add)
    args = parser.parse_args(arguments)
    config = check_config({"storage": storage_section(args)}, "tensormill publish")
    request = PublishRequest(
        what="result",
        folder=args.result,
        to=args.to,
        replace=args.replace,
        storage=config.storage.plain(),
        allow_secrets=tuple(args.allow_secret or ()),
    )
    publish_result(request)
