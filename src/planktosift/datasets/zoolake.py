"""Download of ZooLake, a data set of lake plankton imaged in situ, from its publisher."""

import http.client
import logging
import os
import urllib.request
import zipfile
from pathlib import Path

from planktosift.errors import StorageError
from planktosift.io.atomic import write_atomically
from planktosift.terminal import track_progress

logger = logging.getLogger(__name__)

URL = (
    "https://opendata.eawag.ch/dataset/52b6ba86-5ecb-448c-8c01-eec7cb209dc7"
    "/resource/1cc785fa-36c2-447d-bb11-92ce1d1f3f2d/download/data.zip"
)
CREDIT = "ZooLake, labelled and published by Eawag (Kyathanahally et al. 2021, doi:10.3389/fmicb.2021.746297)."
ROLES = {
    "dirt": "particle",
    "copepod_skins": "particle",
    "daphnia_skins": "particle",
    "unknown": "unused",
    "unknown_plankton": "unused",
}
TIMEOUT_SECONDS = 60
CHUNK_BYTES = 2**20


def download_zoolake(path: Path) -> None:
    url = os.environ.get("PLANKTOSIFT_ZOOLAKE_URL", URL)
    remedy = f"Try again, or download it in a browser and save it as {path}."
    logger.info(f"Downloading {CREDIT}")
    with write_atomically(path) as temporary_path:
        try:
            with (
                urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response,
                temporary_path.open("wb") as file,
                track_progress("Bytes downloaded", response.length) as advance,
            ):
                while chunk := response.read(CHUNK_BYTES):
                    advance(file.write(chunk))
        except (OSError, http.client.HTTPException) as error:
            raise StorageError(f"Cannot download {url}: {error}. {remedy}") from error
        if not zipfile.is_zipfile(temporary_path):
            raise StorageError(f"The response from {url} is not a complete zip file. {remedy}")
