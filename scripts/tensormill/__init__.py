"""Turn raw ML data and weights into exactly what the next tool needs, and prove it."""

import sys

if sys.argv[1:2] == ["--request"]:  # a rule's script, which Ctrl-C may meet while it is importing
    sys.excepthook = lambda kind, *rest: (
        None if kind is KeyboardInterrupt else sys.__excepthook__(kind, *rest)
    )
