// Lets a program that links hidden_libraries act as if the machine had none installed.
#ifndef FERRY_TESTS_HIDDEN_LIBRARIES_H
#define FERRY_TESTS_HIDDEN_LIBRARIES_H

// From now on dlopen finds only paths that start with `folder`. Null brings the rest back.
void hide_libraries_outside(const char *folder);

#endif
