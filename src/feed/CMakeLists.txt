ferry_add_module(feed
  SOURCES arena.c copy.c download.c engine.c feed.c footprint.c lend.c on_device.c queue.c upload.c
  USES transfer)
