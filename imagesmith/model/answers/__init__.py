"""What the API returns. A command's --json prints the same fields.

They are a promise: add to them, with a default, and change none.
"""
