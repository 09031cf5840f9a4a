"""Facts that a user adds. Such facts steer plans and can add refusals, but never lift one."""
