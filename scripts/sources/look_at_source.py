"""Print a remote location's version, or why there is none. The plan runs this, not a rule."""

import json
import sys

from tensormill.core.console import reporting_errors
from tensormill.core.errors import UserError
from tensormill.sources.remote.errors import UnreachableError
from tensormill.sources.remote.fetch import look, read_request

with reporting_errors():
    request = json.loads(sys.argv[1])
    try:
        json.dump({"version": look(*read_request(request), request["held"])}, sys.stdout)
    except UserError as error:
        unreachable = isinstance(error, UnreachableError)
        json.dump({"error": error.args, "unreachable": unreachable}, sys.stdout)
