"""Lists the builds that could serve a cell, and holds them against the rules of fit. Pure."""
