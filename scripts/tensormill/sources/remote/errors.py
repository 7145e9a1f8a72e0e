"""The ways in which a server lets us down."""

from tensormill.core.errors import UserError


class TransientError(Exception):
    """Trying again may help. Its text is the cause, and never holds an address."""

    def __init__(self, cause: str, wait: float = 0.0) -> None:
        super().__init__(cause)
        self.wait = wait  # seconds, as the server asks


class ThrottledError(TransientError):
    """The server has had too many requests."""


class DamagedError(TransientError):
    """What arrived is not what the server says it holds."""


class UnjoinableError(Exception):
    """Nothing shows that a range is of the same file as the others."""


class UnreachableError(UserError):
    """The server gave no usable answer, however often it was asked. The last sentence is advice."""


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
