"""The tensor-network engine, for reservoirs that are too wide for a vector of 4^n Paulis.

Damping keeps correlations short, so that vector is close to a network of small real tensors. There
is one for each qubit, with a leg for its (1, X, Y, Z) and a **bond** to each qubit that it is
coupled to. ``bond`` also names the largest size of those legs.

The network is kept in one form. Summed with the identity on every qubit, all that lies beyond a
bond gives (1, 0, 0, …). So entry 0 of a bond stands for the product of the two sides' own states,
and the other entries for the correlations between them. Three things follow.

* Channels preserve the trace, and so this form.
* Cutting a bond down drops only correlations across it. The state of each side stays exact.
* A feature needs only the tensors of its qubits, and of the paths between them.

All of that is exact on a tree. Around a loop it leaves out what goes the whole way, which ``graph``
keeps small by refusing short loops, and ``reading`` measures.

``graph`` and ``network`` say where the numbers are, ``layers`` applies a step, ``reading`` takes
features, ``outcomes`` follows measurements, and ``engine`` puts those behind the interface.
"""
