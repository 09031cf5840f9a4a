# A uv project as a service, ready for release. Its pyproject.toml says what to install.
name: service
project: .
tags: ["{version}-sm{arch}", "git-{git_sha}-sm{arch}"]
models:
  /models/minilm: hf://sentence-transformers/all-MiniLM-L6-v2
user: 1000
expose: 8000
entrypoint: [similar]
healthcheck: [python, -m, similar.ask]
workloads: [similar] # the health check exercises it
