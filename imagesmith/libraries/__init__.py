"""One folder for each GPU library that the general rules do not describe in full."""
