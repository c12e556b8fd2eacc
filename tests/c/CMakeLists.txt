# Built from the library's own objects, to reach the routines that only JAX calls.
add_executable(test_core
  harness.c reference.c test_block_cyclic.c test_faults.c test_sharded.c $<TARGET_OBJECTS:meshla>)
target_include_directories(test_core PRIVATE
  ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_core PRIVATE Threads::Threads ${CMAKE_DL_LIBS} m)
if(MESHLA_HAS_CUDA)
  target_link_libraries(test_core PRIVATE CUDA::cudart_static)
endif()
