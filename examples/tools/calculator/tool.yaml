version: 1
name: calculator
group: examples
description: >-
  Add, subtract, multiply or divide two numbers, or raise one to a power. Use it for any arithmetic
  whose answer matters, instead of working it out yourself. Results have 15 significant digits.
executable: calculator.mts
schema:
  type: object
  properties:
    operation: {type: string, enum: [add, subtract, multiply, divide, power]}
    a: {type: number}
    b: {type: number}
  required: [operation, a, b]
  additionalProperties: false
tests:
  - {arguments: {operation: multiply, a: 6, b: 7}, output: "42"}
  - {arguments: {operation: " Add ", a: "0.1", b: 0.2}, output: "0.3\n"}
  - {arguments: {operation: divide, a: 1, b: 0}, fails: true, output: no finite result}
  - {arguments: {operation: add, a: six, b: 7}, fails: true, output: must be of type number}
