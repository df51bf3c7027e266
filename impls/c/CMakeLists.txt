# The C implementations as libraries, with no Python:
#   cmake -S impls/c -B build && cmake --build build && ctest --test-dir build
cmake_minimum_required(VERSION 3.20)
project(mlp C)

set(MLP_REAL double CACHE STRING "The type of mlp_real: float or double")
set(CMAKE_C_STANDARD 11)
if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
endif()

function(add_implementation name source)
    add_library(${name} ${source})
    target_include_directories(${name} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
    target_compile_definitions(${name} PUBLIC MLP_REAL=${MLP_REAL})
    target_link_libraries(${name} PUBLIC $<$<BOOL:${UNIX}>:m>)
endfunction()

add_implementation(mlp portable.c)

# The tuned source needs the vector types of gcc or clang, and POSIX threads.
if(UNIX AND CMAKE_C_COMPILER_ID MATCHES "GNU|Clang")
    find_package(Threads REQUIRED)
    add_implementation(mlp_tuned tuned/tuned.c)
    target_link_libraries(mlp_tuned PUBLIC Threads::Threads)
    target_compile_options(mlp_tuned PRIVATE -ffp-contract=fast)
    if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|amd64" AND NOT CMAKE_CROSSCOMPILING)
        target_compile_options(mlp_tuned PRIVATE -march=native)
    endif()
endif()

enable_testing()
foreach(gate xor or and)
    add_executable(run_${gate} run_gate.c)
    target_compile_definitions(run_${gate} PRIVATE GATE=${gate}_gate)
    target_link_libraries(run_${gate} PRIVATE mlp)
    add_test(NAME ${gate} COMMAND run_${gate})
endforeach()
