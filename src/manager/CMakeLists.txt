ferry_add_module(manager
  SOURCES backlog.c device.c fence.c lane.c lease.c manager.c nodes.c open.c paced.c pinned.c
          registration.c stream.c
  USES platform pinned)
