"""`tensormill publish`: one upload, with no config file."""

from argparse import ArgumentParser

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
    add("--endpoint", metavar="URL", help="the server of an s3:// or obs:// prefix")
    add("--addressing", choices=("path", "virtual"), help="as storage.s3.addressing")
    add("--requester-pays", action="store_true", help="as storage.s3.requester_pays")
    args = parser.parse_args(arguments)
    service = {key: getattr(args, key) for key in ("endpoint", "addressing", "requester_pays")}
    scheme = "obs" if args.to.lower().startswith("obs:") else "s3"
    config = check_config({"storage": {scheme: service}}, "tensormill publish")
    request = PublishRequest(
        what="result",
        folder=args.result,
        to=args.to,
        replace=args.replace,
        storage=config.storage.plain(),
        allow_secrets=tuple(args.allow_secret or ()),
    )
    publish_result(request)
