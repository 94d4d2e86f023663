"""Define the one error that the command line prints without a traceback."""


class RecencyError(Exception):
    """A problem that the user can put right, with a message that names the cause and the fix."""


def first_line(error: BaseException) -> str:
    """Return the first line of a library's error, cut short enough to quote in a message."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]
