"""Images and registries. Nothing here needs a container engine."""
