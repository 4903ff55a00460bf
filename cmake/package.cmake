# Installation and packages. Everything is found by relative path, so an installed tree can move.
include(CMakePackageConfigHelpers)

# Our libibverbs.so.1 stays in a private folder, where it cannot shadow the system's.
install(TARGETS verbs EXPORT verbatim DESTINATION lib/verbatim INCLUDES DESTINATION include)
install(TARGETS verbs_alias verbatim-hub DESTINATION lib/verbatim)
install(TARGETS verbatim DESTINATION bin)
install(FILES ${VERBATIM_PRIVATE}/libverbatim.so DESTINATION lib/verbatim)
install(PROGRAMS ${VERBATIM_PRIVATE}/demo DESTINATION lib/verbatim)
install(DIRECTORY include/verbatim DESTINATION include)
install(DIRECTORY docs examples DESTINATION share/doc/verbatim PATTERN CMakeLists.txt EXCLUDE)
install(FILES README.md LICENSE DESTINATION share/doc/verbatim)

install(FILES packaging/completion.bash DESTINATION share/bash-completion/completions
	RENAME verbatim)

if(NOT CMAKE_CROSSCOMPILING)
	add_custom_command(OUTPUT verbatim.1 DEPENDS verbatim packaging/make-manual
		COMMAND ${PROJECT_SOURCE_DIR}/packaging/make-manual $<TARGET_FILE:verbatim> verbatim.1)
	add_custom_target(manual ALL DEPENDS verbatim.1)
	install(FILES ${CMAKE_BINARY_DIR}/verbatim.1 DESTINATION share/man/man1)
endif()

install(EXPORT verbatim DESTINATION lib/cmake/verbatim NAMESPACE verbatim::
	FILE verbatim-config.cmake)
write_basic_package_version_file(verbatim-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${CMAKE_BINARY_DIR}/verbatim-config-version.cmake DESTINATION lib/cmake/verbatim)
configure_file(packaging/verbatim.pc.in verbatim.pc @ONLY)
install(FILES ${CMAKE_BINARY_DIR}/verbatim.pc DESTINATION lib/pkgconfig)

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_CONTACT "The verbatim authors")
set(CPACK_PACKAGE_FILE_NAME verbatim-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${VERBATIM_PRIVATE})
# What `verbatim demo` runs.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "rdmacm-utils, perftest")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "ibverbs-utils, libibverbs-dev")
include(CPack)
