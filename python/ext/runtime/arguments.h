// Reading the arguments of calls. `name` is the parameter's, for messages.
#ifndef FY_EXT_RUNTIME_ARGUMENTS_H
#define FY_EXT_RUNTIME_ARGUMENTS_H

#include "runtime/core.h"

enum {
  FY_MAX_PARAMETERS = 4
};

// The parameters of a METH_FASTCALL function, for which the limited API has no parser.
typedef struct fy_parameters {
  const char *function;
  const char *names[FY_MAX_PARAMETERS];
  Py_ssize_t required;
  Py_ssize_t positional;                 // The rest are keyword-only.
  PyObject *interned[FY_MAX_PARAMETERS]; // The names, filled in on first use.
} fy_parameters;

// Puts the arguments in the order of `parameters`, borrowed, with None for those left out.
bool fy_bind_arguments(fy_parameters *parameters, PyObject *const *arguments, Py_ssize_t count,
                       PyObject *keywords, PyObject *out_bound[FY_MAX_PARAMETERS]);

// Reads seconds, or None as FERRY_FOREVER.
bool fy_parse_timeout(PyObject *seconds, int64_t *out_ns);

bool fy_parse_int(PyObject *number, const char *name, int64_t least, int64_t most, int64_t *out);

// Reads a positive integer, or None as zero, which is ferry's default for every option.
bool fy_parse_option(PyObject *number, const char *name, uint64_t *out);

bool fy_parse_flag(PyObject *value, const char *name, bool *out);

// Reads a sequence of at most FERRY_MAX_RANK integers.
bool fy_parse_dims(PyObject *sequence, const char *name, int64_t out_dims[FERRY_MAX_RANK],
                   int32_t *out_count);

// Reads a str with no null character. The result lives as long as `text` does.
const char *fy_parse_text(PyObject *text, const char *name);

// Finds `text` among `choices`, which end with null.
bool fy_parse_choice(PyObject *text, const char *name, const char *const *choices, int *out_index);

#endif
