cmake_minimum_required(VERSION 3.24)

file(STRINGS include/meshla/meshla.h version REGEX "^#define MESHLA_VERSION_")
list(TRANSFORM version REPLACE ".* " "")
list(JOIN version "." version)
project(meshla VERSION ${version} LANGUAGES C DESCRIPTION "Distributed dense linear algebra")

set(MESHLA_CUDA AUTO CACHE STRING "Build the CUDA back end: AUTO, ON or OFF")
set(MESHLA_SANITIZE "" CACHE STRING "Sanitizers for the C code, as -fsanitize takes them")
option(MESHLA_TESTS "Build the C tests" OFF)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
add_compile_definitions("$<$<COMPILE_LANGUAGE:C>:_GNU_SOURCE>")
add_compile_options("$<$<COMPILE_LANGUAGE:C>:-Wall;-Wextra;-Wpedantic;-Wshadow>")
if(MESHLA_SANITIZE)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:C>:-fsanitize=${MESHLA_SANITIZE};-fno-sanitize-recover=all;-g>")
  add_link_options(-fsanitize=${MESHLA_SANITIZE})
endif()

include(GNUInstallDirs)
find_package(Threads REQUIRED)

add_library(meshla SHARED
  src/api/cholesky.c
  src/api/comm.c
  src/api/grid.c
  src/api/matrix.c
  src/base/deadline.c
  src/base/error.c
  src/base/library.c
  src/comm/comm.c
  src/comm/host.c
  src/comm/mpi_library.c
  src/comm/mpi_link.c
  src/comm/nccl_link.c
  src/comm/staged.c
  src/comm/threads.c
  src/device/blas.c
  src/device/cpu/cpu.c
  src/device/cpu/entrywise.c
  src/device/cpu/lapack.c
  src/device/device.c
  src/dist/job.c
  src/dist/layout.c
  src/dist/matrix.c
  src/dist/mirror.c
  src/dist/panel.c
  src/dist/relayout.c
  src/linalg/cholesky.c
  src/linalg/sharded.c
  src/linalg/substitution.c
  src/xla/borrowed_nccl.c
  src/xla/call.c
  src/xla/connection.c
  src/xla/linalg.c
  src/xla/own_nccl.c
  src/xla/roster.c
  src/xla/world.c)
add_library(meshla::meshla ALIAS meshla)
target_include_directories(meshla
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE src)
target_link_libraries(meshla PRIVATE Threads::Threads ${CMAKE_DL_LIBS} m)
target_link_options(meshla PRIVATE
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/symbols.map LINKER:--as-needed)
set_target_properties(meshla PROPERTIES
  C_VISIBILITY_PRESET hidden LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/symbols.map)
include(cmake/Cuda.cmake)

if(SKBUILD)
  install(TARGETS meshla LIBRARY DESTINATION meshla)
else()
  set_target_properties(meshla PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
  install(TARGETS meshla EXPORT meshla)
  install(DIRECTORY include/meshla TYPE INCLUDE)

  include(CMakePackageConfigHelpers)
  set(package ${CMAKE_INSTALL_LIBDIR}/cmake/meshla)
  write_basic_package_version_file(meshlaConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
  install(EXPORT meshla NAMESPACE meshla:: FILE meshlaConfig.cmake DESTINATION ${package})
  install(FILES ${PROJECT_BINARY_DIR}/meshlaConfigVersion.cmake DESTINATION ${package})

  file(RELATIVE_PATH pkgconfig_to_prefix
    ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
  configure_file(cmake/meshla.pc.in meshla.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/meshla.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endif()

if(MESHLA_TESTS)
  add_subdirectory(tests/c)
endif()
