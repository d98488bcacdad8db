// Ends the program with Rushlight's message if a call fails.
#pragma once

#include <rushlight.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(call)                                                                \
    do {                                                                           \
        if ((call) != RUSH_OK) {                                                   \
            fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, rush_last_error()); \
            exit(EXIT_FAILURE);                                                    \
        }                                                                          \
    } while (0)
