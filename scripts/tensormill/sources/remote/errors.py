"""The ways in which a server lets us down."""

from tensormill.core.errors import UserError

# Timeouts, rate limits and a server's own faults.
TRANSIENT_STATUSES = frozenset({408, 429, 500, 502, 503, 504})


class TransientError(Exception):
    """Trying again may help. Its text is the cause, and never holds an address."""


class DamagedError(TransientError):
    """What arrived is not what the server says it holds."""


class UnreachableError(UserError):
    """The server gave no usable answer, however often it was asked."""

    REMEDY = "Check that address and the network, then run again: what was copied is kept."


class MissingError(UserError):
    """The server answered that there is no such object."""


class DeniedError(UserError):
    """The keys are good, but not for this."""


def changed_meanwhile(address: str) -> UserError:
    return UserError(f"{address} changed on the server during this run. Run it again.")


def damaged(address: str, cause: object) -> UserError:
    return UserError(
        f"{address} was damaged on the way: {cause}. Run it again; if this repeats, check the "
        "object and any proxy."
    )
