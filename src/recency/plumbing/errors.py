"""Define the one error that the command line prints without a traceback."""


class RecencyError(Exception):
    """A problem that the user can put right, with a message that names the cause and the fix."""


def first_line(error: BaseException) -> str:
    """Return the first line of a library's error, cut short enough to quote in a message."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]


def unreachable(model: str, error: BaseException) -> RecencyError:
    """Make the error that tells a user what to try after the hub has refused `model`."""
    return RecencyError(
        f"Cannot get the model {model}: {first_line(error)}\nCheck its name, its revision and your "
        f"network. If it is gated or private, ask for access at https://huggingface.co/{model} and "
        "run `hf auth login`. A folder works too."
    )
