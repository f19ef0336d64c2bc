ferry_add_module(infeed SOURCES epochs.c infeed.c put.c read.c read_part.c USES feed)
