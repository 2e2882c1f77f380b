# A Sluice policy. It adds to the built-in rules; of all rules that match, the strictest decides.
# Check it with `sluice policy test FILE`. The manual is docs/policy.md.
version: 1

# Built-in rules to switch off.
disable: []

rules:
#  - name: npm-registry
#    decision: allow
#    match: {tags: [package-install], reaches: [preset:npm]}
#    examples: {match: [npm ci], no_match: [npm publish]}
#  - name: no-force-push
#    decision: deny
#    reason: it rewrites shared history
#    instead: Push to a new branch.
#    match: {programs: [git], subcommands: [push], flags: [-f, --force*]}
#    examples: {match: [git -C app push -f], no_match: [git push]}

# Rules on what a job really changed.
effects:
#  - name: ci-config
#    decision: approve
#    reason: it changes what CI runs
#    match: {paths: [.github/workflows/]}
#  - name: mass-delete
#    decision: approve
#    reason: it deletes many files
#    match: {changes: [deleted], paths: ["!**/node_modules/"], more_than: 500}

roles:
#  docs-writer: {runs: [read, edit], writes: [docs/, "*.md"], limits: {concurrency: 2, rate: 60, per: 1m}}

# Decisions that must hold, or the policy does not load.
tests:
  - {command: git status, expect: allow, tier: low}
  - {command: sudo make install, expect: deny, rule: privilege}
