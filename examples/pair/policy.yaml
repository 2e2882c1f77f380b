# Both roles are built in: a coder edits and runs no code, and a tester runs tests and changes nothing.
version: 1
roles:
  coder: {writes: [src/]}
