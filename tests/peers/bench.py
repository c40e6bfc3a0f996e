"""The arguments and the ledger of every peer. Usage: PEER.py SITE_DIRECTORY CCB_URL RESPONSYS_URL USER:PASSWORD"""

import base64
import sqlite3
import sys
from pathlib import Path

SITE_DIRECTORY = Path(sys.argv[1])
SERVICES = f"{sys.argv[2]}/rest/apis/customer/v-model"
RESPONSYS_URL, LOGIN = sys.argv[3:]
CCB_HEADERS = {"authorization": f"Basic {base64.b64encode(LOGIN.encode()).decode()}"}

# Stores each outcome, as durably as tieline does.
ledger = sqlite3.connect(SITE_DIRECTORY / "peer.db")
ledger.executescript("""PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -65536;
    CREATE TABLE outcomes (id TEXT PRIMARY KEY, status INTEGER) WITHOUT ROWID""")
