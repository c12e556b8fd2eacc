#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

static _Thread_local mla_error last_error;

void mla_record_error(mla_error *error, meshla_status code, const char *format, ...) {
  if (!mla_ok(error))
    return;
  error->code = code;
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(error->message, sizeof error->message, format, arguments);
  va_end(arguments);
}

meshla_status mla_publish(const mla_error *error) {
  last_error = *error;
  return error->code;
}

const char *meshla_last_error(void) {
  return mla_ok(&last_error) ? "" : last_error.message;
}
