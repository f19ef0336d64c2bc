ferry_add_module(callback
  SOURCES channel.c function.c host.c invocation.c kernel.c results.c rounds.c service.c signature.c
          site.c slot.c staging.c
  USES transfer)
