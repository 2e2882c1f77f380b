nats:
  url: nats://nats:4222
  context: /secrets/nats.json
http:
  worker: 0.0.0.0:8081
worker:
  name: native
  workspaces:
    - {name: native, path: /data/workspace, agents: ["*"]}
