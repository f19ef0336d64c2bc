ferry_add_module(layout SOURCES box.c copy.c layout.c packed.c plane.c stretch.c USES base)
