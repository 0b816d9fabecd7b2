/* Helpers that every handler of XLA's FFI needs. They are valid as C and as CUDA C++. */
#include "xla/ffi/api/c_api.h"

/* XLA's first call only asks which version of its interface the handler was built for. Answer
 * that, and return whether this was such a call. */
static int answer_version_query(XLA_FFI_CallFrame *frame) {
  if (!frame->extension_start) return 0;
  if (frame->extension_start->type != XLA_FFI_Extension_Metadata) return 0;
  XLA_FFI_Metadata *metadata = ((XLA_FFI_Metadata_Extension *)frame->extension_start)->metadata;
  XLA_FFI_Api_Version version = {XLA_FFI_Api_Version_STRUCT_SIZE, NULL, XLA_FFI_API_MAJOR,
                                 XLA_FFI_API_MINOR};
  metadata->api_version = version;
  metadata->traits = 0;
  return 1;
}

/* Return an error with this message, which JAX raises in Python. */
static inline XLA_FFI_Error *make_error(const XLA_FFI_CallFrame *frame, const char *message) {
  XLA_FFI_Error_Create_Args error = {XLA_FFI_Error_Create_Args_STRUCT_SIZE, NULL, message,
                                     XLA_FFI_Error_Code_INTERNAL};
  return frame->api->XLA_FFI_Error_Create(&error);
}

static inline const XLA_FFI_Buffer *argument(const XLA_FFI_CallFrame *frame, int index) {
  return (const XLA_FFI_Buffer *)frame->args.args[index];
}

static inline const XLA_FFI_Buffer *result(const XLA_FFI_CallFrame *frame, int index) {
  return (const XLA_FFI_Buffer *)frame->rets.rets[index];
}

static inline int64_t element_count(const XLA_FFI_Buffer *buffer) {
  int64_t count = 1;
  for (int axis = 0; axis < buffer->rank; axis++) count *= buffer->dims[axis];
  return count;
}
