"""IBM devices: the Runtime backend, the device twin, pricing and run folders."""
