"""The engine interface, and all that is built on it: steps, runners, shots and the tolerance."""
