"""Checks this host. `survey` collects facts and changes nothing; `checks` judges the facts."""
