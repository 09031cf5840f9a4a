self-hosted-runner:
  labels: [builder, sm80]
