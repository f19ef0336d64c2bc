"""All that depends on JAX's version, arranged so that a change in JAX costs one feature at most.

`private` lists the internal names that ferry uses, and `patches` those that it replaces. Each
belongs to one of the `features`. A feature is lost if one of its names has gone, or if it fails one
of the `probes` on a JAX that ferry was not tested with. A lost feature is refused by name: by
ferry's own code where that is what needs it, and otherwise by the `fence`.
"""
