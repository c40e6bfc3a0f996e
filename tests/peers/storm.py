"""What a user would write in Python instead of the three functions from NMS to Responsys. It does what `storm.ts` does."""

import asyncio
import hashlib
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar
from xml.etree import ElementTree

from aiohttp import ClientSession

from bench import CCB_HEADERS, LOGIN, RESPONSYS_URL, SERVICES, SITE_DIRECTORY, ledger

PAGE = 2000
PAGES_IN_FLIGHT = 3
PER_CALL = 200
TABLE = "MYC_CSS_PARAM_VIO_TEXT"
UNFLAGGED = "CSS_NOTIFIED = 'N' AND PARAM_VIO_ID"
ADVANCE_SEQUENCE = "INSERT INTO sequences VALUES (?1, ?2) ON CONFLICT DO UPDATE SET sequence = ?2 WHERE sequence < ?2"

T = TypeVar("T")
Row = tuple[int, str]

nms = sqlite3.connect(SITE_DIRECTORY / "nms.db")
ledger.execute("CREATE TABLE sequences (id TEXT PRIMARY KEY, sequence INTEGER) WITHOUT ROWID")


class Notice(NamedTuple):
    sequence: int
    account: str
    type: str
    address: str
    data: list[dict[str, str]]


class Delivery(NamedTuple):
    id: str
    notice: Notice
    preference: dict[str, Any]


def split_into_calls(items: list[T]) -> Iterator[list[T]]:
    return (items[start : start + PER_CALL] for start in range(0, len(items), PER_CALL))


def read_pages() -> Iterator[list[Row]]:
    query, last_id = f"SELECT PARAM_VIO_ID, VIO_TEXT FROM {TABLE} WHERE {UNFLAGGED} > ? ORDER BY 1 LIMIT {PAGE}", 0
    while rows := nms.execute(query, (last_id,)).fetchall():
        last_id = rows[-1][0]
        yield rows


def parse_notices(sequence: int, xml: str) -> Iterator[Notice]:
    trigger, values, picklist, customers = ElementTree.fromstring(xml)[0]
    data = [{"name": field.tag, "value": field.text or ""} for field in (*values, *picklist)]
    for account, address in customers:
        yield Notice(sequence, account.text or "", trigger.text or "", address.text or "", data)


async def fetch_deliveries(session: ClientSession, notices: list[Notice]) -> list[Delivery]:
    accounts = [
        {"sequence": index, "accountId": n.account, "notificationType": n.type} for index, n in enumerate(notices)
    ]
    url = f"{SERVICES}/notificationPreferencesForAccounts/"
    async with session.post(url, json={"accounts": accounts}, headers=CCB_HEADERS) as reply:
        results = {(a["accountId"], a["notificationType"]): a for a in (await reply.json())["accounts"]}
    deliveries = []
    for notice in notices:
        for preference in results[notice.account, notice.type].get("notificationPreferences", []):
            identity = f"{notice.sequence}|{notice.account}|{preference['personContact']['contactValue']}"
            deliveries.append(Delivery(hashlib.md5(identity.encode()).hexdigest(), notice, preference))
    return deliveries


def claim_deliveries(deliveries: list[Delivery]) -> list[list[Delivery]]:
    by_template = defaultdict(list)
    with ledger:
        for delivery in deliveries:
            notice, person = delivery.notice, delivery.preference["personContact"]
            sequence_key = f"{notice.account}|{notice.address}|{person['contactValue']}"
            is_claimed = ledger.execute("INSERT OR IGNORE INTO outcomes VALUES (?, NULL)", (delivery.id,)).rowcount
            if is_claimed and ledger.execute(ADVANCE_SEQUENCE, (sequence_key, notice.sequence)).rowcount:
                by_template[person["template"]].append(delivery)
    return [call for group in by_template.values() for call in split_into_calls(group)]


def build_recipient(delivery: Delivery) -> dict[str, object]:
    message, notice, preference = delivery
    person, contact_id = preference["personContact"], preference["customerContactId"]
    point = (
        [person["contactValue"][1:], "US"] if preference["deliveryType"].startswith("SMS") else [person["contactValue"]]
    )
    return {
        "fieldValues": [f"{message}|{contact_id}|{notice.type}|{person['personId']}", *point],
        "optionalData": [
            {"name": "INT_ACCOUNT_ID", "value": notice.account},
            {"name": "INT_NOTIFTYPE", "value": notice.type},
            {"name": "INT_CONTACT_ID", "value": person["contactId"]},
            {"name": "INT_PERSON_ID", "value": person["personId"]},
            {"name": "INT_FIRST_NAME", "value": person["firstName"]},
            {"name": "INT_LAST_NAME", "value": person["lastName"]},
            {"name": "INT_CC_ID", "value": contact_id},
            {"name": "INT_NOTIF_PREF_ID", "value": preference["notificationPreferenceId"]},
            {"name": "CUSTOMERADDRESS1", "value": notice.address},
            *notice.data,
        ],
    }


async def send_deliveries(session: ClientSession, token: str, deliveries: list[Delivery]) -> list[tuple[int, str]]:
    preference = deliveries[0].preference
    is_sms = preference["deliveryType"].startswith("SMS")
    names = ["CUSTOMER_ID_", *(["MOBILE_NUMBER_", "MOBILE_COUNTRY_"] if is_sms else ["EMAIL_ADDRESS_"])]
    body = {
        "mergeTriggerRecordData": {
            "fieldNames": names,
            "mergeTriggerRecords": [build_recipient(d) for d in deliveries],
        },
        "mergeRule": {"matchColumnName1": "CUSTOMER_ID_", "insertOnNoMatch": True, "updateOnMatch": "REPLACE_ALL"},
    }
    campaign = f"{RESPONSYS_URL}/rest/api/v1.3/campaigns/{preference['personContact']['template']}"
    async with session.post(
        f"{campaign}/{'sms' if is_sms else 'email'}", json=body, headers={"authorization": token}
    ) as reply:
        return [(result["recipientId"], d.id) for result, d in zip(await reply.json(), deliveries, strict=True)]


async def run_worker(session: ClientSession, token: str, pages: Iterator[list[Row]]) -> None:
    for rows in pages:
        notices = [notice for row in rows for notice in parse_notices(*row)]
        linked = await asyncio.gather(*(fetch_deliveries(session, chunk) for chunk in split_into_calls(notices)))
        calls = claim_deliveries([delivery for deliveries in linked for delivery in deliveries])
        results = await asyncio.gather(*(send_deliveries(session, token, call) for call in calls))
        with ledger:
            for outcomes in results:
                ledger.executemany("UPDATE outcomes SET status = ? WHERE id = ?", outcomes)
        with nms:
            nms.execute(
                f"UPDATE {TABLE} SET CSS_NOTIFIED = 'Y' WHERE {UNFLAGGED} BETWEEN ? AND ?", (rows[0][0], rows[-1][0])
            )


async def main() -> None:
    user, password = LOGIN.split(":")
    form = {"user_name": user, "password": password, "auth_type": "password"}
    async with ClientSession(raise_for_status=True) as session:
        async with session.post(f"{RESPONSYS_URL}/rest/api/v1.3/auth/token", data=form) as reply:
            token = (await reply.json())["authToken"]
        pages = read_pages()
        await asyncio.gather(*(run_worker(session, token, pages) for _ in range(PAGES_IN_FLIGHT)))


asyncio.run(main())
