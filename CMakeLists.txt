cmake_minimum_required(VERSION 3.18)
project(verbatim VERSION 0.2.0 LANGUAGES C
	DESCRIPTION "RDMA in user space, for unmodified programs")

option(VERBATIM_WERROR "Treat warnings as errors" OFF)
option(VERBATIM_TESTS "Build the tests" ON)
option(VERBATIM_FUZZ "Build the fuzz targets with libFuzzer (needs clang)" OFF)
set(VERBATIM_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")

if(NOT CMAKE_BUILD_TYPE)
	set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
	-Wno-unused-parameter -Wno-missing-field-initializers
	-ffunction-sections -fdata-sections -fno-semantic-interposition)
# Packing neighbouring fields into vectors costs the data path more instructions than it saves.
add_compile_options($<$<C_COMPILER_ID:GNU>:-fno-tree-slp-vectorize>)
add_link_options(LINKER:--gc-sections LINKER:--as-needed)
if(VERBATIM_WERROR)
	add_compile_options(-Werror)
endif()
if(VERBATIM_SANITIZE)
	add_compile_options(-fsanitize=${VERBATIM_SANITIZE} -fno-sanitize-recover=all
		-fno-omit-frame-pointer)
	add_link_options(-fsanitize=${VERBATIM_SANITIZE})
endif()
if(VERBATIM_FUZZ)
	add_compile_options(-fsanitize=fuzzer-no-link)
endif()

find_package(Threads REQUIRED)
find_library(ISAL_LIBRARY isal REQUIRED)
find_library(DW_LIBRARY dw REQUIRED)

# The build tree is laid out as an installation is, so programs find their parts by relative path.
set(VERBATIM_BIN ${CMAKE_BINARY_DIR}/bin)
set(VERBATIM_PRIVATE ${CMAKE_BINARY_DIR}/lib/verbatim)

file(GLOB core_sources CONFIGURE_DEPENDS src/*/*.c src/lab/*/*.c)
list(FILTER core_sources EXCLUDE REGEX "/src/(cli|hub|hooks)/[^/]*$")
file(GLOB hook_sources CONFIGURE_DEPENDS src/hooks/*.c)
file(GLOB alias_sources CONFIGURE_DEPENDS src/libibverbs/alias/*.c)
file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.c src/cli/hosts/*.c)
file(GLOB hub_sources CONFIGURE_DEPENDS src/hub/*.c)

file(GLOB_RECURSE all_sources CONFIGURE_DEPENDS src/*.[ch] include/*.h)
add_custom_command(OUTPUT build_id.c DEPENDS ${all_sources} cmake/build_id.cmake VERBATIM
	COMMAND ${CMAKE_COMMAND} -DTOP=${PROJECT_SOURCE_DIR} -DOUTPUT=build_id.c
		-DSYSTEM=${CMAKE_SYSTEM_PROCESSOR}-${CMAKE_SIZEOF_VOID_P}
		-P ${PROJECT_SOURCE_DIR}/cmake/build_id.cmake)
# libc calls these on threads that ThreadSanitizer has not yet met, or has already forgotten.
file(GLOB beneath_libc CONFIGURE_DEPENDS src/memory/*.c)
list(FILTER beneath_libc EXCLUDE REGEX "/(copier|cuda|cuda_driver|displaced|dmabuf|nofault|pin|populate).c$")
# These run as it starts, or in a signal that has interrupted it.
list(APPEND beneath_libc src/base/heap.c src/base/signals.c src/base/stack.c src/hooks/fork.c
	src/hooks/next.c)
set_source_files_properties(${beneath_libc} PROPERTIES COMPILE_OPTIONS -fno-sanitize=thread)

add_library(core_settings INTERFACE)
target_include_directories(core_settings INTERFACE src include)
target_compile_definitions(core_settings INTERFACE VB_VERSION="${PROJECT_VERSION}")
target_link_libraries(core_settings INTERFACE ${ISAL_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(core_settings INTERFACE -static-libgcc)

add_library(core_objects OBJECT ${core_sources} build_id.c)
target_link_libraries(core_objects PRIVATE core_settings)

# For our own programs and the unit tests, which must not interpose on libc.
add_library(core STATIC $<TARGET_OBJECTS:core_objects>)
target_link_libraries(core PUBLIC core_settings)

set(symbol_map ${PROJECT_SOURCE_DIR}/src/libibverbs/libibverbs.map)
add_library(verbs SHARED $<TARGET_OBJECTS:core_objects> ${hook_sources})
target_link_libraries(verbs PRIVATE core_settings)
# nodelete: our thread and signal handlers outlive a dlclose.
target_link_options(verbs PRIVATE LINKER:-z,nodelete LINKER:-z,now LINKER:-Bsymbolic-functions)
# See src/hooks/wrapped.c.
target_link_options(verbs PRIVATE LINKER:--wrap=mmap,--wrap=munmap,--wrap=strerror)
set_target_properties(verbs PROPERTIES
	OUTPUT_NAME ibverbs SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY ${VERBATIM_PRIVATE})
target_link_options(verbs PRIVATE LINKER:--version-script=${symbol_map})
set_target_properties(verbs PROPERTIES LINK_DEPENDS ${symbol_map})

# Answers dlopen("libibverbs.so"), by depending on the library above.
add_library(verbs_alias SHARED ${alias_sources})
target_link_libraries(verbs_alias PRIVATE -Wl,--no-as-needed verbs)
set_target_properties(verbs_alias PROPERTIES OUTPUT_NAME ibverbs
	LIBRARY_OUTPUT_DIRECTORY ${VERBATIM_PRIVATE}
	BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)

add_executable(verbatim ${cli_sources})
target_link_libraries(verbatim PRIVATE core ${DW_LIBRARY})
set_target_properties(verbatim PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${VERBATIM_BIN})

list(FILTER hub_sources EXCLUDE REGEX "/main.c$")
add_library(hub_services OBJECT ${hub_sources}) # the unit tests have them too
target_link_libraries(hub_services PUBLIC core)
add_executable(verbatim-hub src/hub/main.c)
target_link_libraries(verbatim-hub PRIVATE hub_services)
set_target_properties(verbatim-hub PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${VERBATIM_PRIVATE})

add_executable(signal-witness src/cli/witness/witness.c)
set_target_properties(signal-witness PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${VERBATIM_PRIVATE})

# Native programs link the same library, under the name libverbatim.
add_library(verbatim::verbatim ALIAS verbs)
set_target_properties(verbs PROPERTIES EXPORT_NAME verbatim)
target_include_directories(verbs INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
file(MAKE_DIRECTORY ${VERBATIM_PRIVATE})
file(CREATE_LINK libibverbs.so.1 ${VERBATIM_PRIVATE}/libverbatim.so SYMBOLIC)

configure_file(scripts/demo ${VERBATIM_PRIVATE}/demo COPYONLY)
configure_file(scripts/rsh ${VERBATIM_PRIVATE}/rsh COPYONLY)
include(cmake/package.cmake)

if(VERBATIM_TESTS)
	add_subdirectory(examples)
	add_subdirectory(bench)
	enable_testing()
	add_subdirectory(tests)
endif()
