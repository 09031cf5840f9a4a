"""From a log to the cause of its error. `reading` opens files; all else is pure."""
