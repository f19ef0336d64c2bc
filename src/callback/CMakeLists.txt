ferry_add_module(callback
  SOURCES calls.c deferred.c fetch.c function.c host.c invocation.c kernel.c reserve.c results.c
          scratch.c signature.c site.c slot.c staging.c
  USES value)
