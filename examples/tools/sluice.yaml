# sluice up --config examples/tools/sluice.yaml
tools: [.]
policy: policy.yaml
