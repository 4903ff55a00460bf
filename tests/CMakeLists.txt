# Tests are found by file name; docs/development.md says what goes where.
find_library(CMOCKA_LIBRARY cmocka REQUIRED)
find_library(STOCK_IBVERBS ibverbs REQUIRED)
find_library(STOCK_RDMACM rdmacm REQUIRED)
find_library(STOCK_IBUMAD ibumad REQUIRED)

set(harness ${CMAKE_CURRENT_SOURCE_DIR}/harness)

# Without namespaces tests take turns. CTest must know, or it counts their wait against their time.
execute_process(COMMAND ${harness}/sandbox --probe RESULT_VARIABLE shares_host)

add_library(test_settings INTERFACE)
target_include_directories(test_settings INTERFACE .)
target_compile_definitions(test_settings INTERFACE TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
# cmocka 2 deprecates assertions whose successors cmocka 1 lacks.
target_compile_definitions(test_settings INTERFACE CMOCKA_DISABLE_DEPRECATION_WARNINGS)
# Newer cmocka's string assertions do not cast, and tests hand them byte buffers.
target_compile_options(test_settings INTERFACE -Wno-pointer-sign)
target_link_libraries(test_settings INTERFACE ${CMOCKA_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS})

# Sets `result` to the words after "key:" in a comment line of its own, or to the remaining arguments.
function(read_tag result file key)
	set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
	file(STRINGS ${file} line REGEX "^(#|/\\*) ${key}: " LIMIT_COUNT 1)
	string(REGEX REPLACE "^[^:]*: |\\*/" "" line "${line}")
	separate_arguments(line)
	list(REMOVE_ITEM line "")
	if(line STREQUAL "")
		set(line ${ARGN})
	endif()
	set(${result} ${line} PARENT_SCOPE)
endfunction()

# Adds SUITE/NAME.CONFIG for each configuration on the source's "devices:" line.
function(add_harness_test suite source)
	get_filename_component(name ${source} NAME_WE)
	read_tag(configs ${source} devices none)
	read_tag(timeout ${source} timeout 240)
	foreach(config ${configs})
		string(REGEX REPLACE "\\.none$" "" test ${suite}/${name}.${config})
		add_test(NAME ${test} COMMAND ${harness}/run ${config} ${ARGN})
		set_tests_properties(${test} PROPERTIES LABELS ${suite} TIMEOUT ${timeout}
			SKIP_RETURN_CODE 77 ENVIRONMENT VERBATIM_BUILD=${CMAKE_BINARY_DIR})
		if(shares_host)
			set_tests_properties(${test} PROPERTIES RESOURCE_LOCK host)
		endif()
	endforeach()
endfunction()

# Defines the library SUITE_base: what a suite's programs link, with the sources in `folder`.
function(add_suite_base suite folder)
	file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.c)
	add_library(${suite}_base STATIC ${sources})
	target_link_libraries(${suite}_base PUBLIC test_settings ${ARGN})
endfunction()

# Builds SUITE/NAME.c into tests/SUITE/NAME. Those named *_test are tests; the rest serve scripts.
function(add_suite_programs suite)
	file(GLOB sources CONFIGURE_DEPENDS ${suite}/*.c)
	foreach(source ${sources})
		get_filename_component(name ${source} NAME_WE)
		set(target ${suite}_${name})
		add_executable(${target} ${source})
		target_link_libraries(${target} PRIVATE ${suite}_base)
		set_target_properties(${target} PROPERTIES
			OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${suite})
		if(NOT name MATCHES "_test$")
			continue()
		elseif(suite STREQUAL unit)
			add_test(NAME unit/${name} COMMAND ${target})
			set_tests_properties(unit/${name} PROPERTIES LABELS unit TIMEOUT 240)
		elseif(suite STREQUAL native)
			add_harness_test(native ${source} --bare $<TARGET_FILE:${target}>)
		else()
			add_harness_test(${suite} ${source} $<TARGET_FILE:${target}>)
		endif()
	endforeach()
endfunction()

add_suite_base(unit support core)
target_sources(unit_base PRIVATE native/support/peer.c $<TARGET_OBJECTS:hub_services>)
add_suite_base(programs programs/support ${STOCK_RDMACM} ${STOCK_IBUMAD} ${STOCK_IBVERBS})
add_suite_base(native native/support verbatim::verbatim)
foreach(suite unit programs native)
	add_suite_programs(${suite})
endforeach()

add_library(cuda_double SHARED gpu/double.c)
target_include_directories(cuda_double PRIVATE . ../src)
target_link_libraries(cuda_double PRIVATE Threads::Threads)
set_target_properties(cuda_double PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY gpu)
add_library(pretend_dmabuf SHARED gpu/pretend_dmabuf.c)
target_include_directories(pretend_dmabuf PRIVATE .)
target_link_libraries(programs_gpu_memory PRIVATE -Wl,--no-as-needed pretend_dmabuf)

foreach(suite stock apps interop install soak gpu)
	file(GLOB scripts CONFIGURE_DEPENDS ${suite}/*_test.sh)
	foreach(script ${scripts})
		add_harness_test(${suite} ${script} ${script})
	endforeach()
endforeach()

add_subdirectory(fuzz)

# The harness preloads this into stock programs, which do not link it themselves.
set(runtime "")
if(VERBATIM_SANITIZE MATCHES "(a)ddress|(t)hread")
	execute_process(OUTPUT_VARIABLE runtime COMMAND ${CMAKE_C_COMPILER}
		-print-file-name=lib${CMAKE_MATCH_1}${CMAKE_MATCH_2}san.so)
endif()
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/sanitizer-runtime "${runtime}")
