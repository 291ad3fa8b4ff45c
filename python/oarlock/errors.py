"""What Oarlock raises. Each message names the place and the way out."""

__all__ = ["Error", "Interrupted", "UsageError"]


class Error(Exception):
    """Any failure of Oarlock's. The command's exit code 1."""


class UsageError(Error, ValueError):
    """A mistake in arguments, job, model or environment. The command's exit code 2."""


class Interrupted(Error):
    """The job was told to stop with work left. Running it again resumes it.

    Ctrl-C in this process raises `KeyboardInterrupt` instead.
    """
