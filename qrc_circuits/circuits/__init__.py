"""A reservoir's time step as Qiskit circuits."""
