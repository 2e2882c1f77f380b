// Checks Sluice's MCP server with the official TypeScript SDK as the client, in the current folder.
// The policy must ask for approval of `rev`.
//
//   node mcp.ts SLUICE PROTOCOL [URL TOKEN-FILE WORKSPACE]
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { type CallToolRequestOptions, Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

type Job = { id: string; status: string; exit_code: number | null };
type Outcome = Job & { text: string; isError: boolean };

const [sluice = "", protocol = "", url, tokenFile = "", workspace = ""] = process.argv.slice(2);
const modern = protocol >= "2026-07-28";
const transport = url
  ? new StreamableHTTPClientTransport(new URL(url), {
      requestInit: { headers: { Authorization: `Bearer ${readFileSync(tokenFile, "utf8").trim()}`, "Sluice-Workspace": workspace } },
    })
  : new StdioClientTransport({ command: sluice, args: ["mcp"], env: process.env as Record<string, string> });
const client = new Client({ name: "check", version: "1" }, { versionNegotiation: { mode: modern ? { pin: protocol } : "legacy" } });
await client.connect(transport);
assert.equal(client.getNegotiatedProtocolVersion(), protocol);

// Only stateless HTTP has no session of its own.
const stateless = Boolean(url) && modern;
const session = stateless ? { sluice_session: `check-${process.pid}` } : {};
const operator = (...args: string[]): string => execFileSync(sluice, args, { encoding: "utf8" });

async function call(name: string, args: object, options?: CallToolRequestOptions): Promise<Outcome> {
  const result = await client.callTool({ name, arguments: { ...args, ...session } }, options);
  const [content] = result.content;
  assert.ok(content?.type === "text");
  return { ...(result._meta?.["sluice/job"] as Job), text: content.text, isError: result.isError ?? false };
}
const run = (command: string, options?: CallToolRequestOptions): Promise<Outcome> => call("execute_command", { command }, options);

const { tools } = await client.listTools();
const names = tools.map((tool) => tool.name);
for (const name of ["execute_command", "read_file", "edit_file", "undo", "wait_for", "await_job"]) assert.ok(names.includes(name), name);
assert.deepEqual(names.filter((name) => name.includes("approv")), []);
const readFile = tools.find((tool) => tool.name === "read_file");
assert.equal(readFile?.annotations?.readOnlyHint, true);
assert.deepEqual(readFile.inputSchema.required, ["path"]);
assert.equal("sluice_session" in (readFile.inputSchema.properties ?? {}), stateless);

// Files, undo, and a session that carries over.
const written = await call("write_file", { path: "sub/a.txt", content: "é\n" });
assert.equal(readFileSync("sub/a.txt", "utf8"), "é\n");
await run("cd sub && export GREETING=hello");
assert.equal((await run("echo $GREETING; cat a.txt; cd ..")).text, "hello\né\n");
assert.equal((await call("undo", { job: written.id })).isError, false);
assert.equal(existsSync("sub/a.txt"), false);

// Failures are results that a model can read.
for (const [outcome, text] of [
  [await run("echo no >&2; exit 3"), /no\n.*exit code 3/],
  [await run("sudo true"), /denied.*privilege/],
  [await call("read_file", {}), /path/],
  [await call("await_job", { id: "a" }), /unknown argument "id"/],
  [await call("no_such_tool", {}), /no_such_tool/],
] as const) {
  assert.equal(outcome.isError, true);
  assert.match(outcome.text, text);
}

// Progress comes while the job runs, and cancelling the call cancels the job.
const abort = new AbortController();
const onprogress = ({ message }: { message?: string }): void => void (message === "begun\n" && abort.abort());
await assert.rejects(run("touch cancelled; echo begun; sleep 300", { signal: abort.signal, onprogress }));
assert.ok(abort.signal.aborted);
assert.equal((await run("ls")).text.includes("cancelled\n"), false);

// An approval holds neither its own call nor those behind it.
const held = await run("echo abc | rev");
assert.equal(held.status, "awaiting_approval");
assert.match(held.text, new RegExp(`await_job with {"job": "${held.id}"}`));
const behind = await run("echo later");
assert.equal(behind.status, "queued");
assert.match(behind.text, new RegExp(`behind job ${held.id}`));
assert.equal((await call("await_job", { job: held.id, timeout: "0.05" })).status, "awaiting_approval");
const waiting = call("await_job", { job: held.id });
await sleep(20);
operator("approve", held.id);
assert.match((await waiting).text, /^cba\n/);
assert.match((await call("await_job", { job: behind.id })).text, /^later\n/);
assert.equal((await call("cancel_job", { job: (await run("rev <<< x")).id })).status, "cancelled");

// A background job lives as long as the session.
const server = await call("execute_command", { command: "echo up; sleep 300", background: true });
assert.equal(server.status, "running");
assert.equal((await call("wait_for", { job: server.id, line: "up" })).isError, false);
if (stateless) {
  await call("stop_job", { job: server.id });
} else if (transport instanceof StreamableHTTPClientTransport) {
  await transport.terminateSession();
}
await client.close();
console.log(server.id);
