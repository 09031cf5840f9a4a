"""The rules of scripts/check-facts, which holds the facts against published wheels."""
