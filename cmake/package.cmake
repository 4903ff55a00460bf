# Installation and packages. Everything is found by relative path, so an installed tree can move.
include(CMakePackageConfigHelpers)

# Our libibverbs.so.1 stays in a private folder, where it cannot shadow the system's.
install(TARGETS verbs EXPORT verbatim DESTINATION lib/verbatim INCLUDES DESTINATION include)
install(TARGETS verbs_alias verbatim-hub signal-witness DESTINATION lib/verbatim)
install(TARGETS verbatim DESTINATION bin)
install(FILES ${VERBATIM_PRIVATE}/libverbatim.so DESTINATION lib/verbatim)
install(PROGRAMS ${VERBATIM_PRIVATE}/demo ${VERBATIM_PRIVATE}/rsh DESTINATION lib/verbatim)
install(DIRECTORY include/verbatim DESTINATION include)
install(DIRECTORY docs examples DESTINATION share/doc/verbatim PATTERN CMakeLists.txt EXCLUDE)
install(FILES README.md CHANGELOG.md CONTRIBUTING.md LICENSE DESTINATION share/doc/verbatim)
install(FILES LICENSE DESTINATION share/doc/verbatim RENAME copyright)

install(FILES packaging/completion.bash DESTINATION share/bash-completion/completions
	RENAME verbatim)

# What `make install` needs built.
add_custom_target(product)
add_dependencies(product verbs verbs_alias verbatim verbatim-hub signal-witness)

if(NOT CMAKE_CROSSCOMPILING)
	add_custom_command(OUTPUT verbatim.1.gz DEPENDS verbatim packaging/make-manual VERBATIM
		COMMAND ${PROJECT_SOURCE_DIR}/packaging/make-manual $<TARGET_FILE:verbatim> verbatim.1.gz)
	add_custom_target(manual ALL DEPENDS verbatim.1.gz)
	add_dependencies(product manual)
	install(FILES ${CMAKE_BINARY_DIR}/verbatim.1.gz DESTINATION share/man/man1)
endif()

# CMake drops its own run path from a program as it installs it, and the program would then load the
# system's libibverbs. This one stays: the final slash keeps the linker from merging the two.
target_link_options(verbs INTERFACE
	"$<INSTALL_INTERFACE:LINKER:-rpath,$<INSTALL_PREFIX>/lib/verbatim/>")
install(EXPORT verbatim DESTINATION lib/cmake/verbatim NAMESPACE verbatim::
	FILE verbatim-config.cmake)
write_basic_package_version_file(verbatim-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${CMAKE_BINARY_DIR}/verbatim-config-version.cmake DESTINATION lib/cmake/verbatim)
configure_file(packaging/verbatim.pc.in verbatim.pc @ONLY)
install(FILES ${CMAKE_BINARY_DIR}/verbatim.pc DESTINATION lib/pkgconfig)

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_CONTACT "The verbatim authors <verbatim@example.invalid>" CACHE STRING
	"The maintainer that the .deb names")
set(CPACK_PACKAGE_DESCRIPTION "\
verbatim gives a libibverbs, librdmacm or libibumad program a working RoCEv2,
iWARP or InfiniBand device, with no hardware, kernel module or root, and fails
on demand. Its libibverbs is private, so other programs are not affected.")
set(CPACK_PACKAGE_FILE_NAME verbatim-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${VERBATIM_PRIVATE})
# What `verbatim demo` runs.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "rdmacm-utils, perftest")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "ibverbs-utils, libibverbs-dev")

# Debian wants a changelog in every package.
string(TIMESTAMP build_date "%a, %d %b %Y %H:%M:%S +0000" UTC)
configure_file(packaging/changelog.in changelog @ONLY)
execute_process(COMMAND gzip -9nf ${CMAKE_BINARY_DIR}/changelog)
install(FILES ${CMAKE_BINARY_DIR}/changelog.gz DESTINATION share/doc/verbatim)
include(CPack)
