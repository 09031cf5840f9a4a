"""Where the suite runs, behind one interface. A runner returns raw results, never a verdict."""
