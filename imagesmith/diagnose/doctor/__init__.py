"""Checks this host. `survey` looks, and changes nothing; `checks` judges, and is pure."""
