ferry_add_module(manager SOURCES device.c fence.c lease.c manager.c nodes.c open.c pinned.c
                         registration.c stream.c
                 USES platform pinned)
