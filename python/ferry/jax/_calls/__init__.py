"""Host callbacks and device calls: their API, their primitives, and the functions that they run."""
