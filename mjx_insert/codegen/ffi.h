/* What every XLA FFI handler needs. */
#include "xla/ffi/api/c_api.h"

/* XLA's first call only asks which version of its interface the handler was built for. */
static int is_asked_for_version(XLA_FFI_CallFrame *frame) {
  if (!frame->extension_start || frame->extension_start->type != XLA_FFI_Extension_Metadata) return 0;
  XLA_FFI_Metadata *metadata = ((XLA_FFI_Metadata_Extension *)frame->extension_start)->metadata;
  XLA_FFI_Api_Version version = {XLA_FFI_Api_Version_STRUCT_SIZE, NULL, XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR};
  metadata->api_version = version;
  metadata->traits = 0;
  return 1;
}

static inline XLA_FFI_Error *failure(const XLA_FFI_CallFrame *frame, const char *message) {
  XLA_FFI_Error_Create_Args error = {XLA_FFI_Error_Create_Args_STRUCT_SIZE, NULL, message, XLA_FFI_Error_Code_INTERNAL};
  return frame->api->XLA_FFI_Error_Create(&error);
}

static inline int64_t floats_in(const void *pointer) {
  const XLA_FFI_Buffer *buffer = (const XLA_FFI_Buffer *)pointer;
  int64_t floats = 1;
  for (int axis = 0; axis < buffer->rank; axis++) floats *= buffer->dims[axis];
  return floats;
}

static inline void *data_of(const void *buffer) { return ((const XLA_FFI_Buffer *)buffer)->data; }
