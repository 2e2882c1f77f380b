#!/usr/bin/env node
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { json } from "node:stream/consumers";

type Arguments = { action: "set" | "list" | "dismiss"; text?: string; in_minutes?: number; at?: string; id?: number };
type Reminder = { id: number; text: string; at: string };
type Store = { version: number; lastId: number; reminders: Reminder[] };

// Writers on a workspace take turns and their changes apply whole, so this needs no lock.
const file = "/workspace/.reminders.json";

function fail(message: string): never {
  console.error(message);
  process.exit(1);
}

function dueTime({ in_minutes, at }: Arguments): Date {
  if (in_minutes !== undefined && !at) return new Date(Date.now() + in_minutes * 60_000);
  if (in_minutes !== undefined || !at) fail('give either "in_minutes" or "at"');
  let time: Date;
  try {
    time = new Date(Temporal.Instant.from(at).epochMilliseconds); // Date alone would take 31 February
  } catch {
    fail('"at" must be a time with its zone, such as 2030-05-17T08:00+02:00');
  }
  if (time.getTime() < Date.now()) fail(`"at" has passed; it is now ${new Date().toISOString()}`);
  return time;
}

const call = (await json(process.stdin)) as Arguments;
const store: Store = existsSync(file) ? JSON.parse(readFileSync(file, "utf8")) : { version: 1, lastId: 0, reminders: [] };
if (store.version !== 1) fail(`${file} is from another version of this tool`);

if (call.action === "list") {
  console.log(JSON.stringify(store.reminders.map((reminder) => ({ ...reminder, due: Date.parse(reminder.at) <= Date.now() }))));
} else {
  if (call.action === "set") {
    const reminder = { id: ++store.lastId, text: call.text || fail('"text" is missing'), at: dueTime(call).toISOString() };
    store.reminders.push(reminder);
    console.log(JSON.stringify(reminder));
  } else {
    const index = store.reminders.findIndex(({ id }) => id === call.id);
    if (index < 0) fail('no reminder has that "id"; list shows them');
    console.log(JSON.stringify({ dismissed: store.reminders.splice(index, 1)[0] }));
  }
  writeFileSync(file, JSON.stringify(store, null, 2) + "\n");
}
