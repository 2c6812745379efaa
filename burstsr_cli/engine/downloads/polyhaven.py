"""Poly Haven's list of panoramas, through its public API."""

import re
from collections.abc import Collection

from burstsr_cli.engine.downloads.catalogue import Source
from burstsr_cli.engine.downloads.transfer import get_json
from burstsr_cli.engine.reporting import Reporter
from burstsr_cli.engine.storage.fingerprints import digest


def list_panoramas(api: str, count: int, have: Collection[str], reporter: Reporter) -> list[Source]:
    """Up to `count` tone-mapped panoramas that are not in `have`.

    Their order is fixed but not alphabetical, where the first dozen would all be abandoned buildings.
    """
    assets = sorted(get_json(f"{api}/assets?type=hdris"), key=digest)
    reporter.start("asking Poly Haven", min(count, len(assets)))
    sources: list[Source] = []
    for asset in assets:
        if len(sources) < count and asset not in have and re.fullmatch(r"[\w-]+", asset, re.ASCII):
            file = get_json(f"{api}/files/{asset}").get("tonemapped")
            if isinstance(file, dict) and isinstance(file.get("url"), str):
                checksum = f"md5:{file['md5']}" if file.get("md5") else None
                sources.append(Source(url=file["url"], checksum=checksum, name=f"{asset}.jpg"))
                reporter.advance()
    return sources
