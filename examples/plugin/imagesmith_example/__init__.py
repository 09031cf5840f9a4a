"""A plugin for imagesmith, with one framework and one library."""
