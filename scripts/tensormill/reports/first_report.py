"""The report that an export's last job writes. Parity and score jobs add to it later."""

from tensormill.exports.requests import DescribeRequest
from tensormill.reports.checks import ReportedChecks
from tensormill.reports.page import write_report
from tensormill.scoring.image_export import read_export
from tensormill.sources.tree import SourceTree


def write_first_report(request: DescribeRequest, tree: SourceTree) -> None:
    result = request.recipe.result
    if request.results is None:  # a one-off command
        write_report(read_export(result), tree, str(result))
    else:
        title = f"{result.parent.name}/{result.name}"
        write_report(
            read_export(result), tree, title, ReportedChecks(request.results, request.scores)
        )
