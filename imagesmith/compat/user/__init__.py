"""Facts that a user adds. They steer plans and can add refusals, but lift none."""
