ferry_add_module(transfer
  SOURCES buffer.c check.c device.c download.c ending.c feed.c leaf.c manager.c payload.c
          pinned.c pipeline.c plan.c room.c route.c stock.c stream.c sublet.c transfer.c
          tree.c upload.c
  USES base shape layout queue platform pinned)
