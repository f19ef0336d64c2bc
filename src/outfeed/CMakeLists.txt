ferry_add_module(outfeed SOURCES message.c outfeed.c take.c write.c USES feed)
