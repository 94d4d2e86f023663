"""Download CVDB, the paper's table of people (Laouenan et al., 2022; doi:10.21410/7E4/RDAG3O)."""

import sys
from pathlib import Path

import pooch

from recency.plumbing.errors import RecencyError, first_line

URL = "https://data.sciencespo.fr/api/access/datafile/4432"
MIRROR = "jstet/laouenan-notable-people"  # a Hugging Face dataset that is said to hold a copy
SHA256 = "fe44aa6f97cf9f6c12d040137f92a9f4d0fd1f50e28f7f5d80eeae29b487828d"
FILE = "cross-verified-database.csv.gz"
SIZE = 262_000_000  # bytes, roughly


def sources() -> list[str]:
    """Return the addresses to try, in order: the authors' server, then the copy on the hub."""
    from huggingface_hub import hf_hub_url

    return [URL, hf_hub_url(MIRROR, FILE, repo_type="dataset")]


def cache_folder() -> Path:
    """Return the folder, in the user's cache, that keeps the download."""
    return pooch.os_cache("recency")


def fetch(url: str | None = None, sha256: str = SHA256, folder: Path | None = None) -> Path:
    """Return the path of CVDB's file, and download it first unless it is already there.

    Args:
        url: The one address to try. By default each of `sources()` is tried in turn.
        sha256: The checksum that the file must have, wherever it comes from.
        folder: Where to keep the file, if not in `cache_folder()`.
    """
    pooch.get_logger().setLevel("WARNING")
    addresses, folder = [url] if url else sources(), folder or cache_folder()
    reasons: list[str] = []
    for address in addresses:
        if reasons:
            print(f"Cannot download CVDB: {reasons[-1]}. Trying {address}.", file=sys.stderr)
        try:
            return Path(pooch.retrieve(address, sha256, FILE, folder, downloader=_download))
        except ValueError:
            reasons.append("the file is cut off or has changed (wrong checksum)")
        except OSError as error:
            reasons.append(first_line(error))
    raise unavailable(addresses[0], reasons)


def unavailable(url: str, reasons: list[str]) -> RecencyError:
    """Return the error for a download that failed at each source, for these `reasons`."""
    return RecencyError(
        f"Cannot download CVDB: {'; and from its copy: '.join(reasons)}. Try again, or save {url} "
        f"from a browser as {FILE} and set data.source to its path."
    )


def refuse_web_page(start: bytes) -> None:
    """Raise `OSError` if a download's first bytes are those of a page, such as a robot check."""
    if start.lstrip().startswith(b"<"):
        raise OSError("the server sent a web page instead of the file")


def _download(url: str, target: str, owner: object) -> None:
    pooch.HTTPDownloader(progressbar=True)(url, target, owner)
    with open(target, "rb") as file:
        refuse_web_page(file.read(200))
