"""The rules by which tools.check_facts compares the compatibility data with published wheels."""
