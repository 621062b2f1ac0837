"""The tensor-network engine, for reservoirs that are too wide for a vector of 4^n Paulis.

Damping keeps correlations short, so that vector is close to a network of small real tensors. There
is one for each **site**, which is usually one qubit. It has a leg for each of its qubits, and a
**bond** to each site that it is coupled to. ``bond`` also names the largest size of those legs.

A qubit's leg holds (1, X/2, Y/2, Z/2), and a classical bit's (1, Z/2). With those halves, cutting a
bond down spares the Paulis on few qubits.

The network is kept in one form. Summed with the identity on every qubit, all that lies beyond a
bond gives (1, 0, 0, …). So entry 0 of a bond stands for the product of the two sides' own states,
and the other entries for the correlations between them. Three things follow.

* Channels preserve the trace, and so this form.
* Cutting a bond down drops only correlations across it. The state of each side stays exact.
* A feature needs only the tensors of its qubits, and of the paths between them.

All of that is exact on a tree. Around a loop it leaves out what goes the whole way, which ``graph``
keeps small by allowing no short loop, and ``reading`` measures.

``graph`` and ``network`` say where the numbers are. ``schedule`` writes a step for the sites,
``stepping`` repeats it with the compiled ``operations``, and ``reading`` takes features. ``engine``
puts those behind the interface, and ``bonds`` chooses the bond.
"""
