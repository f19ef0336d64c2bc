ferry_add_module(value SOURCES check.c copies.c leaf.c offsets.c value.c USES shape layout manager)
