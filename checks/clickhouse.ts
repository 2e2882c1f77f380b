// Runs SQL on a current ClickHouse engine. It reads a JSON list of statements from stdin, runs them
// in order in an empty database, and prints a JSON list of their answers as tab-separated text.
import { mkdtempDisposableSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { Session } from "chdb";

const statements = await json(process.stdin);
if (!Array.isArray(statements) || !statements.every((statement) => typeof statement === "string")) {
  throw new TypeError("stdin must hold a JSON list of SQL statements");
}

using folder = mkdtempDisposableSync(join(tmpdir(), "sluice-chdb-"));
const session = new Session(folder.path);
try {
  const answers = ["CREATE DATABASE sluice", "USE sluice", ...statements].map((statement) => {
    try {
      return session.query(statement, "TabSeparated").replace(/\n$/, "");
    } catch (cause) {
      throw new Error(`the engine refused: ${statement.slice(0, 500)}`, { cause });
    }
  });
  console.log(JSON.stringify(answers.slice(2)));
} finally {
  session.close();
}
