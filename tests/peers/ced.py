"""What a user would write in Python instead of `customer-contact`. It does what `ced.ts` does."""

import asyncio
import csv
import io
import zipfile
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache
from itertools import islice

from aiohttp import ClientSession

from bench import CCB_HEADERS, SERVICES, SITE_DIRECTORY, ledger

IN_FLIGHT = 32
BATCH = 5000


@lru_cache(maxsize=4096)
def format_timestamp(text: str) -> str:
    return datetime.strptime(text, "%d-%b-%Y %H:%M:%S").replace(tzinfo=UTC).isoformat()


async def run_worker(ccb: ClientSession, rows: Iterator[dict[str, str]]) -> list[tuple[str, int]]:
    outcomes = []
    for row in rows:
        message, contact_id, notification_type, person = row["CUSTOMER_ID"].split("|")
        if ledger.execute("SELECT status FROM outcomes WHERE id = ?", (message,)).fetchone() == (200,):
            continue
        contact = {
            "externalCCId": message,
            "ccId": contact_id,
            "personId": person,
            "notificationType": notification_type,
            "deliveryValue": row["EMAIL"],
            "deliveryChannel": "EMAI",
            "status": "C1ST",
            "eventCapturedDateTime": format_timestamp(row["EVENT_CAPTURED_DT"]),
            "customerContactIdentifier": [
                {"identifierType": "C1NS", "externalRefId": row["RIID"]},
                {"identifierType": "C1EX", "externalRefId": message},
            ],
        }
        async with ccb.put(f"{SERVICES}/customerContact/{message}", json=contact) as reply:
            await reply.read()
            outcomes.append((message, reply.status))
    return outcomes


async def main() -> None:
    archive = zipfile.ZipFile(next((SITE_DIRECTORY / "files/inbox/ced").glob("*.zip")))
    rows = csv.DictReader(io.TextIOWrapper(archive.open(archive.namelist()[0]), newline=""))
    async with ClientSession(headers=CCB_HEADERS) as ccb:
        while batch := list(islice(rows, BATCH)):
            pending_rows = iter(batch)
            worker_outcomes = await asyncio.gather(*(run_worker(ccb, pending_rows) for _ in range(IN_FLIGHT)))
            with ledger:
                for outcomes in worker_outcomes:
                    ledger.executemany("INSERT OR REPLACE INTO outcomes VALUES (?, ?)", outcomes)


asyncio.run(main())
