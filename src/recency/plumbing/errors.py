"""The one error that the command line prints without a traceback."""


class RecencyError(Exception):
    """Something that the user can put right. The message names the cause and the fix."""


def first_line(error: BaseException) -> str:
    """What a library's error says, short enough to quote in ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]
