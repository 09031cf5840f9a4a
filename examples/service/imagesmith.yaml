# A uv project as a service. Its pyproject.toml says what to install.
name: service
project: .
user: 1000
expose: 8000
entrypoint: [similar]
