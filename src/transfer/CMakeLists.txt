ferry_add_module(transfer
  SOURCES buffer.c completion.c download.c pipeline.c plan.c transfer.c tree.c upload.c
  USES value)
