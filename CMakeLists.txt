# Builds vitbench-runner and the Python module against the torch of one interpreter:
#   cmake -B build -DPython_EXECUTABLE=.venv/bin/python && cmake --build build && ctest --test-dir build
cmake_minimum_required(VERSION 3.24)
project(vitbench LANGUAGES CXX)

option(VITBENCH_TESTS "Build the tests of the core" ON)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
# The work is done inside libtorch, so a higher level would only lengthen the build on first use.
add_compile_options(-O1 -Wall -Wextra)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

function(find_python_package variable package)
  if(NOT ${variable})
    execute_process(
      COMMAND "${Python_EXECUTABLE}" -c
              "import importlib.util as u; print(u.find_spec('${package}').submodule_search_locations[0])"
      OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed ERROR_QUIET)
    if(failed)
      message(FATAL_ERROR "${Python_EXECUTABLE} has no ${package}: install it, or set ${variable} to its folder")
    endif()
    set(${variable} "${folder}" PARENT_SCOPE)
  endif()
endfunction()
find_python_package(TORCH_PACKAGE torch)
find_python_package(PYBIND11_PACKAGE pybind11)
find_python_package(NLOHMANN_JSON_PACKAGE nlohmann_json)

# find_package(Torch) wants a CUDA toolkit whenever torch is a CUDA build, so the libraries are named here.
# libtorch registers its backends as it loads, and exports nothing that we call: hence --no-as-needed.
add_library(libtorch INTERFACE)
target_include_directories(libtorch SYSTEM INTERFACE
  "${PYBIND11_PACKAGE}/include" "${NLOHMANN_JSON_PACKAGE}/include"
  "${TORCH_PACKAGE}/include" "${TORCH_PACKAGE}/include/torch/csrc/api/include")
target_link_options(libtorch INTERFACE "LINKER:--no-as-needed")
target_link_libraries(libtorch INTERFACE
  "${TORCH_PACKAGE}/lib/libtorch.so" "${TORCH_PACKAGE}/lib/libtorch_cpu.so" "${TORCH_PACKAGE}/lib/libc10.so")

# An RPATH, as Python's torch has, and not a RUNPATH. LD_LIBRARY_PATH cannot then put another torch in this one's
# place, and it also serves the libraries that others open as they run, as NVRTC does its builtins.
file(GLOB wheel_libraries "${TORCH_PACKAGE}/../nvidia/*/lib")
list(PREPEND CMAKE_BUILD_RPATH "${TORCH_PACKAGE}/lib" ${wheel_libraries})
target_link_options(libtorch INTERFACE "LINKER:--disable-new-dtags")

add_library(core STATIC
  cpp/core/comparison.cpp cpp/core/cuda.cpp cpp/core/device.cpp cpp/core/job.cpp cpp/core/launch.cpp
  cpp/core/libraries.cpp cpp/core/parity.cpp cpp/core/probes.cpp cpp/core/replay.cpp cpp/core/saved.cpp
  cpp/core/input_room.cpp cpp/core/side_effects.cpp cpp/core/timing.cpp cpp/core/watched.cpp
  cpp/core/caller.cpp cpp/core/host_memory.cpp cpp/core/picking.cpp cpp/core/serving.cpp)
target_include_directories(core PUBLIC cpp)
find_package(Threads REQUIRED)
target_link_libraries(core PUBLIC libtorch Threads::Threads ${CMAKE_DL_LIBS})
# Most of each file's time would go to reading the same headers.
set_target_properties(core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

# Only cuda.cpp needs CUDA's headers. torch's wheels bring them, in the packages of NVIDIA and triton.
file(GLOB wheel_headers "${TORCH_PACKAGE}/../nvidia/*/include" "${TORCH_PACKAGE}/../triton/backends/nvidia/include")
set(toolkit_headers "$ENV{CUDA_HOME}/include" /usr/local/cuda/include)
find_path(CUDA_API_HEADERS cuda_runtime_api.h HINTS ${wheel_headers} ${toolkit_headers})
find_path(CUDA_CRT_HEADERS crt/host_config.h HINTS ${wheel_headers} ${toolkit_headers})
if(EXISTS "${TORCH_PACKAGE}/lib/libtorch_cuda.so" AND CUDA_API_HEADERS AND CUDA_CRT_HEADERS)
  message(STATUS "CUDA graphs: with the headers in ${CUDA_API_HEADERS}")
  target_compile_definitions(core PRIVATE VITBENCH_CUDA_HEADERS)
  target_include_directories(core SYSTEM PRIVATE "${CUDA_API_HEADERS}" "${CUDA_CRT_HEADERS}" ${wheel_headers})
  target_link_libraries(core PUBLIC "${TORCH_PACKAGE}/lib/libtorch_cuda.so" "${TORCH_PACKAGE}/lib/libc10_cuda.so")
endif()

add_executable(vitbench-runner cpp/runner/main.cpp)
target_link_libraries(vitbench-runner PRIVATE core)

# A library for each format, unless this torch lacks one of the headers that its file names.
file(GLOB formats CONFIGURE_DEPENDS cpp/formats/*.cpp)
foreach(source ${formats})
  cmake_path(GET source STEM format)
  file(STRINGS "${source}" headers REGEX "^#include <torch/")
  list(TRANSFORM headers REPLACE "#include <(.*)>" "${TORCH_PACKAGE}/include/\\1")
  foreach(header ${headers})
    if(NOT EXISTS "${header}")
      message(STATUS "The runner goes without ${format}: there is no ${header}")
      unset(source)
    endif()
  endforeach()
  if(source)
    add_library(format-${format} MODULE "${source}")
    set_target_properties(format-${format} PROPERTIES PREFIX "")
    target_link_libraries(format-${format} PRIVATE core)
  else()
    file(TOUCH "${CMAKE_BINARY_DIR}/format-${format}.unavailable")
  endif()
endforeach()

Python_add_library(_vitbench_core MODULE cpp/bindings/module.cpp)
target_link_libraries(_vitbench_core PRIVATE core "${TORCH_PACKAGE}/lib/libtorch_python.so")

if(VITBENCH_TESTS)
  enable_testing()
  foreach(name timing parity launch replay watched saved serving)
    add_executable(test_${name} cpp/tests/test_${name}.cpp)
    target_link_libraries(test_${name} PRIVATE core)
    target_compile_options(test_${name} PRIVATE -O0)
    add_test(NAME ${name} COMMAND test_${name})
  endforeach()
  add_test(NAME write_saved COMMAND "${Python_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/cpp/tests/write_saved.py")
  set_tests_properties(write_saved PROPERTIES FIXTURES_SETUP saved_files)
  set_tests_properties(saved PROPERTIES FIXTURES_REQUIRED saved_files)
endif()
