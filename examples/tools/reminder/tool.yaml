version: 1
name: reminder
group: examples
description: >-
  Set, list or dismiss reminders. Use it when the user wants to be reminded of something later.
  A reminder does not ring: list shows which are due, so call it when asked what is pending.
executable: reminder.mts
# The reminders are a file in the workspace, so they survive a restart, and setting one can be undone.
workspace: write
schema:
  type: object
  properties:
    action: {type: string, enum: [set, list, dismiss], default: set}
    text: {type: string, maxLength: 1000, description: "For set: what to be reminded of."}
    in_minutes: {type: number, minimum: 0, maximum: 5256000, description: "For set: how long from now."}
    at: {type: string, x-unquote: true, description: "For set, in place of in_minutes: a time with its zone, such as 2030-05-17T08:00+02:00."}
    id: {type: integer, description: "For dismiss: the reminder's id."}
  additionalProperties: false
tests:
  - {arguments: {text: take an umbrella, in_minutes: "30"}, output: take an umbrella}
  - {arguments: {text: call back, at: tomorrow}, fails: true, output: a time with its zone}
  - {arguments: {text: call back, at: "2999-02-31T08:00Z"}, fails: true, output: a time with its zone}
