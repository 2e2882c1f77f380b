nats:
  url: nats://nats:4222
  context: /secrets/nats.json
http:
  worker: 0.0.0.0:8081
docker:
  tiers: [low, medium, high]
worker:
  name: docker
  workspaces:
    - {name: docker, path: /data/workspace, agents: ["*"]}
