ferry_add_module(callback
  SOURCES channel.c deferred.c function.c host.c invocation.c kernel.c loans.c results.c rounds.c
          service.c signature.c site.c slot.c staging.c
  USES transfer)
