#!/usr/bin/env node
import { json } from "node:stream/consumers";

const operations = {
  add: (a: number, b: number) => a + b,
  subtract: (a: number, b: number) => a - b,
  multiply: (a: number, b: number) => a * b,
  divide: (a: number, b: number) => a / b,
  power: (a: number, b: number) => a ** b,
};

// Sluice has held the arguments to the schema.
const { operation, a, b } = (await json(process.stdin)) as { operation: keyof typeof operations; a: number; b: number };
const result = operations[operation](a, b);
if (!Number.isFinite(result)) {
  console.error(`${operation} of ${a} and ${b} has no finite result`);
  process.exit(1);
}
// A double has 15 digits that can be trusted; the rest would turn 0.1 + 0.2 into 0.30000000000000004.
console.log(String(Number.isSafeInteger(result) ? result : Number(result.toPrecision(15))));
