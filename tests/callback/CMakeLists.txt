# These are groups of the conformance suite, so that they run wherever it does.
target_sources(conformance_test PRIVATE calls.c channels.c functions.c kernels.c streams.c values.c)
