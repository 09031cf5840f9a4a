"""Docker and Podman, behind one interface."""
