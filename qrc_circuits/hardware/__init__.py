"""Plan, submit and collect a device run."""
