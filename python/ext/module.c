// ferry._core. Like NumPy it keeps its state in globals, so it serves one interpreter a process.
#define FY_IMPORTS_NUMPY
#include "core.h"

#include "buffer.h"
#include "chores.h"
#include "dlpack_import.h"
#include "dtypes.h"
#include "errors.h"
#include "feed.h"
#include "function.h"
#include "infeed.h"
#include "message.h"
#include "outfeed.h"
#include "owner.h"
#include "pinned.h"
#include "shape.h"
#include "xla.h"

static bool add_feeds(PyObject *module) {
  PyTypeObject *feed_type = fy_feed_init(module);
  return feed_type != NULL && fy_infeed_init(module, feed_type) &&
         fy_outfeed_init(module, feed_type) && fy_message_init(module) && fy_xla_init(module);
}

static bool fill(PyObject *module) {
  return _import_array() == 0 && fy_errors_init(module) && fy_dtypes_init() && fy_chores_init() &&
         fy_owner_init() && fy_shape_init(module) && fy_device_init(module) &&
         fy_pinned_init(module) && fy_buffer_init(module) && fy_dlpack_import_init(module) &&
         add_feeds(module) && fy_function_init(module) &&
         PyModule_AddStringConstant(module, "__version__", ferry_version()) == 0;
}

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void) {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "ferry._core",
                                   .m_doc = "ferry's C extension.", .m_size = -1};
  PyObject *module = PyModule_Create(&definition);
  if (module != NULL && !fill(module)) {
    Py_CLEAR(module);
  }
  return module;
}
