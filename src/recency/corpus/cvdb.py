"""The download of CVDB (Laouenan et al., 2022; doi:10.21410/7E4/RDAG3O)."""

from pathlib import Path

import pooch

from recency.plumbing.errors import RecencyError, first_line

URL = "https://data.sciencespo.fr/api/access/datafile/4432"
SHA256 = "fe44aa6f97cf9f6c12d040137f92a9f4d0fd1f50e28f7f5d80eeae29b487828d"
_FILE = "cross-verified-database.csv.gz"


def fetch(url: str = URL, sha256: str = SHA256, folder: Path | None = None) -> Path:
    """The file, downloaded once into the user's cache folder."""

    def download(url: str, target: str, owner: object) -> None:
        pooch.HTTPDownloader(progressbar=True)(url, target, owner)
        with open(target, "rb") as file:
            if file.read(200).lstrip().startswith(b"<"):
                raise OSError("the server sent a web page instead of the file")

    pooch.get_logger().setLevel("WARNING")
    folder = folder or pooch.os_cache("recency")
    try:
        return Path(pooch.retrieve(url, f"sha256:{sha256}", _FILE, folder, downloader=download))
    except ValueError:
        reason = "the file is cut off or has changed (wrong checksum)"
    except OSError as error:
        reason = first_line(error)
    raise RecencyError(
        f"Cannot download CVDB: {reason}. Try again, or save {url} from a browser as {_FILE} and "
        "set data.source to its path."
    )
