"""The stream protocol: one long circuit, whose mid-circuit measurements read every time point."""
