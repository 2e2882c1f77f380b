# One file serves sluice, the dispatcher and the worker. Every key is optional;
# docs/configuration.md lists them all.
state: /var/lib/sluice
policy: policy.yaml

nats:
  url: tls://nats.example.com:4222
  credentials: sluice.creds
  replicas: 3

log:
  level: info
  format: json

dispatcher:
  queue_timeout: 1h
  approval_timeout: 30m

worker:
  name: build-01
  pools: [linux]
  slots: 8
  workspaces:
    - name: shop
      path: /srv/shop
      agents: [coder, reviewer]

secrets:
  env: [DEPLOY_KEY]
  files: [/srv/shop/.env]

undo:
  max_age: 7d
  max_size: 5GiB

# A worker that cannot enforce a limit named here refuses to start.
profiles:
  default:
    memory: 4GiB
    read_only: [/opt/toolchains]
  big:
    memory: 16GiB
    cpu: 8
