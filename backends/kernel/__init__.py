"""The compiled kernel under the exact and fused backends: linear maps on a Pauli vector.

A state of n qubits is the real vector v of its 4^n Pauli expectations. Entry Σ_q d_q 4^q belongs to
the Pauli that has I, X, Y or Z (the digit d_q = 0 to 3) on qubit q. So v[0] is the trace, a feature
is one entry, and a step at input s is a product of matrices on a few digits each:

    v ← M_k(s) ⋯ M_2(s) M_1(s) v

``stepping.Kernel`` is the way in. A step goes through four forms, and the files follow them.

1. **Parts** (``parts``) are the maps that a backend hands over.
2. **Operations** are the same step, rewritten to be quick (``planning``, with ``couplings``,
   ``hilbert``, ``dense``, ``series`` and ``reset_memory``).
3. **Passes** are operations as rows of integers (``tables``, with ``maps`` and ``weights``).
4. ``routine`` hands those to the compiled loop in ``passes``, which calls ``loops`` and
   ``products``. ``gpu`` takes dense steps in its place during a sweep on a GPU.

``outcomes`` is a second, small loop, for steps whose measurement outcomes are followed.
``vectors`` has the loop for steps that keep a state vector.

Six more words are used throughout.

block
    Sixteen neighbouring entries, which differ only on qubits 0 and 1. Loops move whole blocks.
tile
    The entries that share their digits on some qubits. A pass ends one tile before the next.
weight
    A number through which the input enters a map, such as the cosine of an angle.
pattern
    The sixteen factors by which a sparse map multiplies one block.
route
    How a step gets its matrix at one input: the number of a series, or ``APART`` from them.
cost
    The time to apply something, per block of the state, in about nanoseconds. It is a count that
    is the same on every machine, and decides between routes that agree to round-off.
"""
