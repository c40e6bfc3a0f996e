// The arguments and the ledger of every peer. Usage: PEER.js SITE_DIRECTORY CCB_URL RESPONSYS_URL USER:PASSWORD

import Database from "better-sqlite3";

export const [siteDirectory, ccbUrl, responsysUrl, login] = process.argv.slice(2);
export const services = `${new URL(ccbUrl).pathname}/rest/apis/customer/v-model`;
export const ccbHeaders = ["content-type", "application/json", "authorization", `Basic ${btoa(login)}`];

/** Stores each outcome, as durably as tieline does. */
export const ledger = new Database(`${siteDirectory}/peer.db`);
ledger.exec(`PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -65536;
  CREATE TABLE IF NOT EXISTS outcomes (id TEXT PRIMARY KEY, status INTEGER) WITHOUT ROWID`);
