"""Models, memories, observables and states."""
