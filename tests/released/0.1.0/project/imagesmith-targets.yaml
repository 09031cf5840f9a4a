schema: 1
targets:
  cluster:
    kind: slurm
    registry: registry.example.com/cuda-staging
    runtime: apptainer # or pyxis, podman, docker
    folder: ~/imagesmith-jobs
    options: [--account=vision]
    setup: module load apptainer
    deadline: 4h
    archs:
      80: {partition: ampere, gres: "gpu:a100:1"}
      90: {constraint: h100}

  cloud:
    kind: kubernetes
    registry: registry.example.com/cuda-staging
    namespace: certify
    pull_secrets: [staging]
    resources: {memory: 16Gi}
    archs: # only for nodes that lack NVIDIA's compute-capability labels
      89: {cloud.google.com/gke-accelerator: nvidia-l4}

  shelf:
    kind: engines
    archs:
      86: [ssh://me@desk-1, ssh://me@desk-2]
      87: orin # a Docker context
