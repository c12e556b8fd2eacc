cmake_minimum_required(VERSION 3.24)
project(block_cyclic C)

find_package(meshla 0.1 REQUIRED)
find_package(MPI REQUIRED)

add_executable(block_cyclic block_cyclic.c)
target_link_libraries(block_cyclic PRIVATE meshla::meshla MPI::MPI_C m)
