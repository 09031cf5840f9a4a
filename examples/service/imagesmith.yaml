# A uv project as a service. Its pyproject.toml says what to install.
name: service
project: .
user: 1000
expose: 8000
entrypoint: [similar]
workloads:
  - command: [similar]
    exercise: [python, -m, similar.ask]
