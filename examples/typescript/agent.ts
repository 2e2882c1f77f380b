// An agent that needs only the NATS client. It makes a change, tests it, and takes it back if the test fails.
//
//   node agent.ts ~/.local/state/sluice/agents/default.json 'sed -i s/foo/bar/ app.js' 'npm test'
import { readFileSync } from "node:fs";
import { connect } from "@nats-io/transport-node";

type Context = { url: string; user: string; password: string; inbox_prefix: string };
type Intent = { command: string; reason?: string } | { action: "undo"; job: string };
type Result = { type: "result"; seq: number; id: string; status: string; exit_code: number | null; message: string; applied: boolean };
type Frame =
  | Result
  | { type: "status"; seq: number; status: string; message?: string }
  | { type: "output"; seq: number; stream: "stdout" | "stderr"; text?: string; base64?: string }
  | { type: "gap"; seq: number; through?: number };

const [contextFile, change, test] = process.argv.slice(2);
if (!contextFile || !change || !test) {
  console.error("usage: node agent.ts CONTEXT-FILE CHANGE-COMMAND TEST-COMMAND");
  process.exit(2);
}
const context: Context = JSON.parse(readFileSync(contextFile, "utf8"));
const agent = context.user;
const nats = await connect({
  servers: context.url,
  user: context.user,
  pass: context.password,
  inboxPrefix: context.inbox_prefix,
  maxReconnectAttempts: -1,
});

async function request<Reply>(subject: string, body: object): Promise<Reply> {
  const message = await nats.request(subject, JSON.stringify(body), { timeout: 30_000 });
  const reply = message.json<Reply & { error?: object }>();
  if (reply.error) throw new Error(`${subject}: ${JSON.stringify(reply.error)}`);
  return reply;
}

function show(frame: Frame): void {
  if (frame.type === "output") {
    process[frame.stream].write(frame.text ?? Buffer.from(frame.base64 ?? "", "base64"));
  } else if (frame.type === "gap") {
    console.error("[some output is left out]");
  } else if (frame.message) {
    console.error(`[${frame.status}] ${frame.message}`);
  }
}

/** Submits an intent, shows its frames in order, and returns its result. */
async function run(intent: Intent): Promise<Result> {
  const id = crypto.randomUUID();
  const ended = Promise.withResolvers<Result>();
  let next = 1;
  const take = (frame: Frame): void => {
    if (frame.seq !== next) return;
    next = 1 + ((frame.type === "gap" && frame.through) || frame.seq);
    show(frame);
    if (frame.type === "result") ended.resolve(frame);
  };
  const live = nats.subscribe(`sluice.replies.${agent}.${id}`, {
    callback: (error, message) => (error ? ended.reject(error) : take(message.json())),
  });
  // Live frames can be lost, and stored ones fill the holes. A failed replay is simply tried again.
  const replay = (): Promise<void> =>
    request<{ frames: Frame[] }>(`sluice.api.${agent}.frames`, { id, seq: next }).then((page) => page.frames.forEach(take), console.error);
  const timer = setInterval(replay, 2000);
  try {
    // The reply is JetStream's acknowledgement: from here on, the job will reach a final status.
    await request(`sluice.intents.${agent}.${id}`, intent);
    return await ended.promise;
  } finally {
    clearInterval(timer);
    live.unsubscribe();
  }
}

const succeeded = (result: Result): boolean => result.status === "completed" && result.exit_code === 0;

const changed = await run({ command: change, reason: "make the change" });
if (succeeded(changed) && succeeded(await run({ command: test, reason: "test the change" }))) {
  console.log("kept");
} else {
  const clean = !changed.applied || (await run({ action: "undo", job: changed.id })).status === "completed";
  console.log(clean ? "not kept" : `job ${changed.id} could not be undone`);
  process.exitCode = 1;
}
await nats.close();
