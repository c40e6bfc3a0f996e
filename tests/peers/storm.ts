// What a user would write in Node instead of the three functions from NMS to Responsys. It claims each delivery,
// stores its outcome and keeps notices in order, in one process with no queue between the steps.

import { hash } from "node:crypto";
import Database from "better-sqlite3";
import { parse, type TNode } from "txml/txml";
import { Pool } from "undici";
import { ccbHeaders, ccbUrl, ledger, login, responsysUrl, services, siteDirectory } from "./bench.js";

const PAGE = 2000;
const PAGES_IN_FLIGHT = 3;
const PER_CALL = 200;

type Pair = { name: string; value: string };
type Row = [id: number, xml: string];
type Notice = { sequence: number; account: string; type: string; address: string; data: Pair[] };
type Person = Record<"personId" | "contactId" | "firstName" | "lastName" | "contactValue" | "template", string>;
type Preference = Record<"notificationPreferenceId" | "customerContactId" | "deliveryType", string> & {
  personContact: Person;
};
type AccountResult = { accountId: string; notificationType: string; notificationPreferences?: Preference[] };
type Delivery = { id: string; notice: Notice; preference: Preference };

const ccb = new Pool(new URL(ccbUrl).origin, { connections: 32 });
const responsys = new Pool(responsysUrl, { connections: 16 });

const nms = new Database(`${siteDirectory}/nms.db`);
const table = "MYC_CSS_PARAM_VIO_TEXT";
const unflagged = "CSS_NOTIFIED = 'N' AND PARAM_VIO_ID";
const page = nms
  .prepare(`SELECT PARAM_VIO_ID, VIO_TEXT FROM ${table} WHERE ${unflagged} > ? ORDER BY 1 LIMIT ${PAGE}`)
  .raw();
const flag = nms.prepare(`UPDATE ${table} SET CSS_NOTIFIED = 'Y' WHERE ${unflagged} BETWEEN ? AND ?`);

ledger.exec("CREATE TABLE sequences (id TEXT PRIMARY KEY, sequence INTEGER) WITHOUT ROWID");
const claim = ledger.prepare("INSERT OR IGNORE INTO outcomes VALUES (?, NULL)");
const record = ledger.prepare("UPDATE outcomes SET status = ? WHERE id = ?");
const advanceSequence = ledger.prepare(
  "INSERT INTO sequences VALUES (?, ?) ON CONFLICT DO UPDATE SET sequence = excluded.sequence WHERE sequence < excluded.sequence",
);

async function post<T>(pool: Pool, path: string, headers: string[], body: string): Promise<T> {
  const reply = await pool.request({ method: "POST", path, headers, body });
  if (reply.statusCode !== 200) throw new Error(await reply.body.text());
  return (await reply.body.json()) as T;
}

function splitIntoCalls<T>(items: T[]): T[][] {
  const starts = Array.from({ length: Math.ceil(items.length / PER_CALL) }, (_, index) => index * PER_CALL);
  return starts.map((start) => items.slice(start, start + PER_CALL));
}

const children = (node: TNode): TNode[] => node.children as TNode[];
const text = (node: TNode): string => (node.children[0] as string) ?? "";

function parseNotices([sequence, xml]: Row): Notice[] {
  const [trigger, values, picklist, customers] = children(children(parse(xml)[0] as TNode)[0]);
  const data = [...children(values), ...children(picklist)].map((node) => ({ name: node.tagName, value: text(node) }));
  return children(customers).map((customer) => {
    const [account, address] = children(customer).map(text);
    return { sequence, account, type: text(trigger), address, data };
  });
}

async function fetchDeliveries(notices: Notice[]): Promise<Delivery[]> {
  const accounts = notices.map((notice, sequence) => ({
    sequence,
    accountId: notice.account,
    notificationType: notice.type,
  }));
  const path = `${services}/notificationPreferencesForAccounts/`;
  const reply = await post<{ accounts: AccountResult[] }>(ccb, path, ccbHeaders, JSON.stringify({ accounts }));
  const results = new Map(reply.accounts.map((result) => [result.accountId + result.notificationType, result]));
  return notices.flatMap((notice) =>
    (results.get(notice.account + notice.type)?.notificationPreferences ?? []).map((preference) => {
      const id = hash("md5", `${notice.sequence}|${notice.account}|${preference.personContact.contactValue}`);
      return { id, notice, preference };
    }),
  );
}

function buildRecipient({ id, notice, preference }: Delivery): object {
  const person = preference.personContact;
  const point = preference.deliveryType.startsWith("SMS")
    ? [person.contactValue.slice(1), "US"]
    : [person.contactValue];
  const optionalData = [
    { name: "INT_ACCOUNT_ID", value: notice.account },
    { name: "INT_NOTIFTYPE", value: notice.type },
    { name: "INT_CONTACT_ID", value: person.contactId },
    { name: "INT_PERSON_ID", value: person.personId },
    { name: "INT_FIRST_NAME", value: person.firstName },
    { name: "INT_LAST_NAME", value: person.lastName },
    { name: "INT_CC_ID", value: preference.customerContactId },
    { name: "INT_NOTIF_PREF_ID", value: preference.notificationPreferenceId },
    { name: "CUSTOMERADDRESS1", value: notice.address },
    ...notice.data,
  ];
  return {
    fieldValues: [`${id}|${preference.customerContactId}|${notice.type}|${person.personId}`, ...point],
    optionalData,
  };
}

async function sendDeliveries(token: string, deliveries: Delivery[]): Promise<[status: number, id: string][]> {
  const { deliveryType, personContact } = deliveries[0].preference;
  const isSms = deliveryType.startsWith("SMS");
  const fieldNames = ["CUSTOMER_ID_", ...(isSms ? ["MOBILE_NUMBER_", "MOBILE_COUNTRY_"] : ["EMAIL_ADDRESS_"])];
  const body = JSON.stringify({
    mergeTriggerRecordData: { fieldNames, mergeTriggerRecords: deliveries.map(buildRecipient) },
    mergeRule: { matchColumnName1: "CUSTOMER_ID_", insertOnNoMatch: true, updateOnMatch: "REPLACE_ALL" },
  }).replace(/[\u0080-\uffff]/g, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`);
  const path = `/rest/api/v1.3/campaigns/${personContact.template}/${isSms ? "sms" : "email"}`;
  const headers = ["content-type", "application/json", "authorization", token];
  const results = await post<{ recipientId: number }[]>(responsys, path, headers, body);
  return results.map((result, index) => [result.recipientId, deliveries[index].id]);
}

const claimDeliveries = ledger.transaction((deliveries: Delivery[]): Map<string, Delivery[]> => {
  const byTemplate = new Map<string, Delivery[]>();
  for (const delivery of deliveries) {
    const { account, address, sequence } = delivery.notice;
    const { contactValue, template } = delivery.preference.personContact;
    if (
      claim.run(delivery.id).changes &&
      advanceSequence.run(`${account}|${address}|${contactValue}`, sequence).changes
    ) {
      byTemplate.get(template)?.push(delivery) ?? byTemplate.set(template, [delivery]);
    }
  }
  return byTemplate;
});

const storeOutcomes = ledger.transaction((outcomes: [number, string][]): void => {
  for (const outcome of outcomes) record.run(outcome);
});

let lastId = 0;
async function runWorker(token: string): Promise<void> {
  for (let rows = page.all(lastId) as Row[]; rows.length > 0; rows = page.all(lastId) as Row[]) {
    const ids = [rows[0][0], rows[rows.length - 1][0]];
    lastId = ids[1];
    const deliveries = (await Promise.all(splitIntoCalls(rows.flatMap(parseNotices)).map(fetchDeliveries))).flat();
    const calls = [...claimDeliveries(deliveries).values()].flatMap(splitIntoCalls);
    storeOutcomes((await Promise.all(calls.map((call) => sendDeliveries(token, call)))).flat());
    flag.run(ids);
  }
}

const [user_name, password] = login.split(":");
const form = new URLSearchParams({ user_name, password, auth_type: "password" }).toString();
const formHeaders = ["content-type", "application/x-www-form-urlencoded"];
const { authToken } = await post<{ authToken: string }>(responsys, "/rest/api/v1.3/auth/token", formHeaders, form);
await Promise.all(Array.from({ length: PAGES_IN_FLIGHT }, () => runWorker(authToken)));
await Promise.all([ccb.close(), responsys.close()]);
