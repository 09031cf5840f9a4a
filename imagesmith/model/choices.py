"""The values that some arguments are limited to."""

ENGINES = ("auto", "docker", "podman", "embedded")
GPU_ACCESS = ("auto", "gpus", "cdi", "runtime", "direct")
ENTRYPOINT = ("auto", "use", "skip")
COMPRESSIONS = ("auto", "zstd", "gzip")
BUILDERS = ("auto", "layers", "dockerfile")
