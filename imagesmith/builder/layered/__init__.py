"""The builder that writes layers itself, and asks an engine only for steps that must run."""
