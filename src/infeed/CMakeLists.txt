ferry_add_module(infeed SOURCES infeed.c put.c read.c USES feed)
