// The library's version, and the attributes that its declarations carry.
#ifndef FERRY_VERSION_H
#define FERRY_VERSION_H

#define FERRY_VERSION "0.2.0"

#define FERRY_API __attribute__((visibility("default")))
#define FERRY_CHECKED __attribute__((warn_unused_result))

#ifdef __cplusplus
extern "C" {
#endif

// The version of the library that is loaded, which may be newer than FERRY_VERSION.
FERRY_API const char *ferry_version(void);

#ifdef __cplusplus
}
#endif

#endif
