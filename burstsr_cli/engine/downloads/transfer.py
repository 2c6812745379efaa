"""Getting files over HTTP and from Google Drive. gdown does the transfers; this decides when to go on."""

import hashlib
import re
import shutil
import sys
import time
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import gdown
import requests

from burstsr_cli import __version__
from burstsr_cli.engine.downloads.catalogue import Source
from burstsr_cli.engine.downloads.space import check_space
from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.reporting import Reporter
from burstsr_cli.engine.storage.fingerprints import digest

TIMEOUT = 30.0  # seconds of silence
PAUSES = (0.5, 1.0, 2.0, 4.0)  # seconds, between tries that bring nothing new
MAX_BYTES = 100 * 10**9
USER_AGENT = f"burstsr/{__version__}"
DRIVE_FOLDER = re.compile(r"https://drive\.google\.com/drive/.*folders/")

Result = TypeVar("Result")

# A cut loses the piece under way. With gdown's own 512 kB, a line that breaks often never gets further.
vars(sys.modules["gdown.download"])["CHUNK_SIZE"] = 1 << 14


class LinkError(FileError):
    """A source did not give its file, so the user may have to get it by other means."""


def explain(error: Exception) -> tuple[str, bool]:
    """A failed request in plain words, and whether another try could help."""
    if isinstance(error, requests.HTTPError) and error.response is not None:
        status = error.response.status_code
        meaning = "the link is dead" if status in (404, 410) else "the server refuses it"
        return f"{meaning} (HTTP {status})", status >= 500 or status in (408, 429)
    if isinstance(error, gdown.FileURLRetrievalError):
        return "Google Drive refuses it: its quota is used up, or it is no longer shared", False
    if isinstance(error, requests.exceptions.SSLError):
        return "no secure connection can be made to the server", False
    if isinstance(error, requests.JSONDecodeError):
        return "the server's answer is not JSON", False
    if isinstance(error, ValueError):
        return "not a valid link", False
    if isinstance(error, requests.RequestException):
        return "the server cannot be reached, or has stopped answering", True
    return "the transfer keeps failing", True


def persist(url: str, request: Callable[[], Result], progress: Callable[[], int] = int) -> Result:
    """Try until several tries in a row have not raised `progress()`."""
    best, pauses = progress(), iter(PAUSES)
    while True:
        try:
            return request()
        except (requests.RequestException, gdown.DownloadError, ValueError) as error:
            if progress() > best:
                best, pauses = progress(), iter(PAUSES)
            cause, passing = explain(error)
            if not passing or (pause := next(pauses, None)) is None:
                raise LinkError(url, cause) from error
            time.sleep(pause)


def get_json(url: str) -> dict[str, Any]:
    def request() -> Any:
        response = requests.get(url, headers={"User-Agent": USER_AGENT}, timeout=TIMEOUT)
        response.raise_for_status()
        return response.json()

    if not isinstance(answer := persist(url, request), dict):
        raise LinkError(url, "the server's answer has an unknown form")
    return answer


def expand(source: Source) -> list[Source]:
    """The files of a Google Drive folder, or else the source itself."""
    if not DRIVE_FOLDER.match(source.url):
        return [source]
    listing: list[Any] = persist(
        source.url,
        lambda: gdown.download_folder(
            source.url, quiet=True, use_cookies=False, skip_download=True, timeout=TIMEOUT
        ),
    )
    pattern = source.files or "*"
    files = [
        Source(url=f"https://drive.google.com/uc?id={file.id}", name=name)
        for file in listing
        if fnmatch(name := Path(file.path).name, pattern)
    ]
    if not files:
        raise LinkError(source.url, f"the folder holds no {pattern}")
    return files


def file_name(source: Source) -> str:
    name = source.name or unquote(urlsplit(source.url).path.rpartition("/")[2])
    return re.sub(r"[^\w.-]", "_", name)[-100:].strip(".") or "download"


def fetch(source: Source, store: Path, reporter: Reporter) -> Path:
    """The source's file, in a folder of its own under `store`, where a later call finds what has arrived."""
    folder = store / digest(source.url)
    folder.mkdir(parents=True, exist_ok=True)
    target = folder / file_name(source)
    received = shown = refusals = 0

    def progress(done: int, total: int | None) -> None:
        nonlocal received, shown
        if max(done, total or 0) > MAX_BYTES:
            raise LinkError(source.url, f"larger than the limit of {MAX_BYTES // 10**9} GB")
        if not shown:
            check_space(store, (total or done) - done)
            reporter.start(f"downloading {target.name}", total)
        reporter.advance(done - shown)
        received, shown = max(received, done), done

    def request() -> None:
        nonlocal refusals
        try:
            gdown.download(
                source.url,
                str(target),
                quiet=True,
                use_cookies=False,
                resume=True,
                timeout=TIMEOUT,
                progress=progress,
                user_agent=None if gdown.parse_url.is_google_drive_url(source.url) else USER_AGENT,
            )
        except gdown.DownloadError as error:
            refusals = refusals + 1 if "byte range" in str(error) else 0
            if refusals >= 2:  # this server cannot resume: start again
                for partial in folder.iterdir():
                    partial.unlink()
            raise

    if not target.exists():
        persist(source.url, request, lambda: received)
    if fault := find_fault(target, source.checksum):
        shutil.rmtree(folder)
        raise LinkError(source.url, fault)
    return target


def find_fault(path: Path, checksum: str | None) -> str | None:
    with path.open("rb") as file:
        if re.match(rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml)", file.read(1024)):
            return "the server sent a web page in place of the file (a quota, a login or a dead link)"
        if checksum:
            algorithm, _, expected = checksum.partition(":")
            file.seek(0)
            if hashlib.file_digest(file, algorithm).hexdigest() != expected.lower():
                return "the file does not have its published checksum"
    return None
