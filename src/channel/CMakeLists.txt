ferry_add_module(channel SOURCES channel.c rounds.c USES callback)
