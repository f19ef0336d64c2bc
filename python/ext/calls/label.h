// A call's label is a string constant in which the program says how its leaves make up the Python
// function's arguments. This is that constant's name.
#ifndef FY_EXT_CALLS_LABEL_H
#define FY_EXT_CALLS_LABEL_H

#define FY_LABEL_CONSTANT "ferry.python"

#endif
