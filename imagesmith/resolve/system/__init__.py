"""What lies below the Python packages: the base image, and the containers that run on it."""
