"""The compiled Pauli-basis kernel under the exact and fused backends."""
