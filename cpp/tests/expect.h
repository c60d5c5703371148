#pragma once

#include <cstdlib>
#include <iostream>

#define EXPECT(condition)                                                                         \
  do {                                                                                            \
    if (!(condition)) {                                                                           \
      std::cerr << __FILE__ << ":" << __LINE__ << ": " << __func__ << ": " << #condition << "\n"; \
      std::exit(1);                                                                               \
    }                                                                                             \
  } while (false)
