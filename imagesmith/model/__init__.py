"""The nouns that all packages share."""
