// What a user would write in Node instead of `customer-contact`: a SENT export to CCB, storing each row's outcome.

import { readdirSync } from "node:fs";
import { parse } from "csv-parse";
import StreamZip from "node-stream-zip";
import { Pool } from "undici";
import { ccbHeaders, ccbUrl, ledger, services, siteDirectory } from "./bench.js";

const IN_FLIGHT = 32;
const BATCH = 5000;

type Outcome = [id: string, status: number];

const pool = new Pool(new URL(ccbUrl).origin, { connections: IN_FLIGHT });
const selectStatus = ledger.prepare("SELECT status FROM outcomes WHERE id = ?").pluck();
const insert = ledger.prepare("INSERT OR REPLACE INTO outcomes VALUES (?, ?)");
const storeOutcomes = ledger.transaction((outcomes: Outcome[]): void => {
  for (const outcome of outcomes) insert.run(outcome);
});

// `dispatch` avoids the stream that `request` creates for each reply.
function putContact(id: string, body: string): Promise<number> {
  return new Promise((resolve, reject) => {
    let status = 0;
    pool.dispatch(
      { method: "PUT", path: `${services}/customerContact/${encodeURIComponent(id)}`, headers: ccbHeaders, body },
      {
        onRequestStart: () => {},
        onResponseStart: (_, code) => {
          status = code;
        },
        onResponseData: () => {},
        onResponseEnd: () => resolve(status),
        onResponseError: (_, error) => reject(error),
      },
    );
  });
}

async function applyRows(header: string[], rows: string[][]): Promise<void> {
  const [customer, riid, email, captured] = ["CUSTOMER_ID", "RIID", "EMAIL", "EVENT_CAPTURED_DT"].map((name) =>
    header.indexOf(name),
  );
  const outcomes: Outcome[] = [];
  const pendingRows = rows.values();
  const runWorker = async (): Promise<void> => {
    for (const row of pendingRows) {
      const [id, ccId, notificationType, personId] = row[customer].split("|");
      if (selectStatus.get(id) === 200) continue;
      const contact = {
        externalCCId: id,
        ccId: ccId || undefined,
        personId,
        notificationType,
        deliveryValue: row[email],
        deliveryChannel: "EMAI",
        status: "C1ST",
        eventCapturedDateTime: new Date(`${row[captured]} UTC`),
        customerContactIdentifier: [
          { identifierType: "C1NS", externalRefId: row[riid] },
          { identifierType: "C1EX", externalRefId: id },
        ],
      };
      outcomes.push([id, await putContact(id, JSON.stringify(contact))]);
    }
  };
  await Promise.all(Array.from({ length: IN_FLIGHT }, runWorker));
  storeOutcomes(outcomes);
}

const inbox = `${siteDirectory}/files/inbox/ced`;
const zip = new StreamZip.async({ file: `${inbox}/${readdirSync(inbox).find((name) => name.endsWith(".zip"))}` });
const [entry] = Object.values(await zip.entries());
let header: string[] | undefined;
let batch: string[][] = [];
for await (const row of (await zip.stream(entry)).pipe(parse())) {
  if (!header) header = row;
  else if (batch.push(row) === BATCH) {
    await applyRows(header, batch);
    batch = [];
  }
}
await applyRows(header ?? [], batch);
await Promise.all([pool.close(), zip.close()]);
