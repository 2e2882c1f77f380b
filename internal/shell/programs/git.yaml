# Version control.

git:
  style: ordered
  writes: .
  options: {dir: -C --work-tree, git-setting: -c, text: --git-dir --namespace --config-env}
  bare: {kind: read}
  with: {--config-env --exec-path: {kind: run}}
  commands:
    status blame annotate describe ls-tree cat-file rev-list merge-base name-rev show-ref for-each-ref shortlog count-objects: {kind: read}
    check-ignore check-attr check-ref-format cherry range-diff show-branch var version help verify-commit verify-tag: {kind: read, operands: text...}
    ls-files: {kind: read, operands: text..., prints: names}
    rev-parse: {kind: read, operands: text..., with: {--show-toplevel: {prints: =/workspace}, --git-dir: {prints: =/workspace/.git}}}
    log diff show whatchanged diff-tree diff-index diff-files:
      kind: read
      options: {write: --output, text: --grep -S -G -L -n --author --since --until}
      with: {--ext-diff: {kind: run}, --name-only: {prints: names}}
    grep:
      kind: read
      operands: text read...
      options: {text: -e -A -B -C -m, read: -f, attached: -O}
      with: {-e -f: {operands: read...}, -O --open-files-in-pager: {kind: run}, -l --name-only: {prints: names}}
    branch:
      kind: edit
      operands: text...
      bare: {kind: read}
      options: {text: --sort --format -u --set-upstream-to}
      with:
        -l --list --contains --no-contains --merged --no-merged --points-at: {kind: read}
        -d -D -m -M -c -C -u --delete --move --copy --set-upstream-to --unset-upstream --edit-description: {kind: edit}
    tag:
      kind: edit
      operands: text...
      bare: {kind: read}
      options: {text: -m --message --sort --format, read: -F --file}
      with: {-l --list --contains --merged --points-at: {kind: read}}
    stash: {kind: edit, options: {text: -m --message}, commands: {list show: {kind: read}}}
    reflog: {kind: read, commands: {expire delete drop write: {kind: edit}}}
    worktree: {kind: edit, options: {text: -b -B}, commands: {list: {kind: read}, add: {operands: write text}, remove: {operands: delete}}}
    notes: {kind: edit, options: {text: -m}, commands: {list show: {kind: read}}}
    config:
      kind: edit
      operands: git-setting text...
      options: {text: --type --default, write: -f --file}
      with:
        -l --list --get --get-all --get-regexp: {kind: read, operands: text...}
        -e --edit: {kind: run}
        --system: {writes: /etc/gitconfig}
      commands: {list get: {kind: read, operands: text...}, set: {}}
    remote:
      kind: edit
      operands: text...
      bare: {kind: read}
      commands:
        get-url: {kind: read}
        add: {with: {-f --fetch: {reaches: preset:git-remotes}}}
        update prune: {reaches: preset:git-remotes}
        show: {kind: read, reaches: preset:git-remotes, bare: {reaches: none}, with: {-n: {reaches: none}}}
    commit merge revert cherry-pick am: {kind: edit, options: {text: -m --message --author --date -C -c --trailer, read: -F --file}}
    add rm mv restore reset checkout switch clean apply pack-refs fsck update-index update-ref symbolic-ref:
      {kind: edit, operands: text...}
    gc prune prune-packed repack multi-pack-index: {kind: edit, tags: git-cleanup, operands: text...}
    maintenance: {commands: {run: {kind: edit, tags: git-cleanup}}}
    hash-object write-tree commit-tree read-tree sparse-checkout rerere: {kind: edit}
    init: {kind: edit, operands: write, writes: none, bare: {writes: .}, options: {text: -b --initial-branch}, with: {--template: {kind: run}}}
    format-patch: {kind: edit, options: {write: -o --output-directory --output}}
    archive: {kind: edit, options: {write: -o --output, remote-read: --remote}}
    bundle: {kind: edit, commands: {create: {operands: write text...}}}
    rebase: {kind: edit, operands: text..., options: {shell: -x --exec}}
    filter-branch: {options: {shell: --tree-filter --index-filter --msg-filter --env-filter}}
    bisect: {kind: edit, operands: text..., commands: {run: {operands: command}}}
    submodule:
      commands:
        status summary: {kind: read}
        update: {reaches: preset:git-remotes, with: {-N --no-fetch: {reaches: none}}}
        add: {operands: remote-read write, options: {text: -b --branch --name}}
        foreach: {operands: shell-words}
    clone:
      operands: remote-read write
      reaches: unknown
      writes: none
      options: {text: -b --branch --depth -o --origin --filter --reference -j --jobs --shallow-since --template, git-setting: -c --config, shell: -u --upload-pack}
    fetch pull: {operands: repository text..., reaches: preset:git-remotes, options: {text: --depth -j --jobs -s -X --deepen, shell: --upload-pack}}
    ls-remote: {kind: read, operands: repository text..., reaches: preset:git-remotes, options: {shell: --upload-pack}}
    push: {tags: publish, operands: repository text..., reaches: preset:git-remotes, options: {text: -o --push-option, repository: --repo, shell: --receive-pack --exec}}
    lfs subtree svn p4: {commands: {pull fetch clone: {reaches: preset:git-remotes}, push dcommit submit: {tags: publish, reaches: preset:git-remotes}}}
    send-email imap-send send-pack: {tags: publish, reaches: unknown}
hg jj:
  options: {text: -m --message -r}
  commands: {git: {style: transparent}, clone pull fetch incoming outgoing: {operands: url..., reaches: unknown}, push: {tags: publish, operands: url..., reaches: unknown}}
svn: {options: {text: -m --message}, commands: {checkout co update up commit ci export import log ls list: {operands: url..., reaches: unknown}}}
