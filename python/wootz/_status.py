"""Why an execution or a pool refused something, or a run failed. The numbers are those of the C interface."""

from enum import IntEnum

from ._errors import Error


class Status(IntEnum):
    """A kind of failure. docs/executions.md gives the causes."""

    __module__ = "wootz"

    TYPE_ERROR = 1
    VALUE_ERROR = 2
    INDEX_ERROR = 3
    OUT_OF_MEMORY = 4
    INSUFFICIENT_OUTPUT = 5
    INSUFFICIENT_WORKSPACE = 6
    CANCELLED = 7
    INTERNAL_ERROR = 8
    EXTERNAL_ERROR = 9
    UNSUPPORTED_CPU = 10
    UNKNOWN_ARGUMENT = 16
    NULL_MISMATCH = 17
    WRONG_LENGTH = 18
    OUTSIDE_POOL = 19
    MISALIGNED = 20
    READ_ONLY = 21
    OVERLAP = 22
    UNBOUND = 23
    WRONG_SHAPE = 24
    VALUE_REQUIRED = 25
    DEADLINE_EXCEEDED = 26
    NOT_YET_KNOWN = 27
    POOL_ERROR = 28
    WORKER_ERROR = 29


class ExecutionError(Error):
    """A binding or a pool was refused, or a run failed."""

    __module__ = "wootz"

    status: int
    """A `Status`, unless a later version's library reports one that is new."""
    message: str

    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message)
        self.status = next((known for known in Status if known == status), status)
        self.message = message

    def __str__(self) -> str:
        return self.message
