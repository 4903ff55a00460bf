# shellcheck shell=bash
# lib.sh, and the checks that every kind of installation must pass.
# shellcheck source=lib.sh
. "$HARNESS/lib.sh"

as_nobody() {
	timeout "$PATIENCE" "${as_nobody[@]}" "$@"
}

# Covers the project's folder, in this test's mount namespace, as if it had been deleted.
hide_checkout() {
	mount -t tmpfs tmpfs "$TOP"
	hash -r
}

check_pkg_config() {
	local prefix=$1 example flags
	flags=$(PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config --cflags --libs verbatim)
	for example in graceful_disconnect mad_ping; do
		# pkg-config puts a backslash before a space, which xargs understands.
		xargs cc -o "$example" "$prefix/share/doc/verbatim/examples/$example.c" <<<"$flags"
		as_nobody "./$example"
	done
}

# A project that uses the headers from C and C++ works in its build folder, and once installed.
check_find_package() {
	local prefix=$1
	mkdir -p project
	cat >project/CMakeLists.txt <<-END
		cmake_minimum_required(VERSION 3.18)
		project(user C CXX)
		find_package(verbatim REQUIRED)
		add_executable(user "$prefix/share/doc/verbatim/examples/graceful_disconnect.c" headers.cc)
		target_link_libraries(user verbatim::verbatim)
		install(TARGETS user)
	END
	(cd "$prefix/include" && printf '#include <%s>\n' verbatim/*.h) >project/headers.cc
	{
		cmake -S project -B project/build -DCMAKE_PREFIX_PATH="$prefix"
		cmake --build project/build
		cmake --install project/build --prefix project/installed
	} >cmake.log
	as_nobody project/build/user
	as_nobody project/installed/bin/user
}

check_manual_page() {
	LC_ALL=C.UTF-8 man --warnings --local-file "$1/share/man/man1/verbatim.1.gz" >manual.log 2>&1
	expect manual VERBATIM_DEVICE
	expect manual 'wait --timeout TIME'
	reject manual 'warning:'
}

# completes OFFER WORD...: bash must offer just that for the last word of a verbatim command line.
completes() {
	COMP_WORDS=(verbatim "${@:2}") COMP_CWORD=$(($# - 1))
	_verbatim verbatim
	[[ ${COMPREPLY[*]} == "$1" ]] || fail "'${*:2}' completes to '${COMPREPLY[*]}', not '$1'"
}

check_completion() {
	# shellcheck source=/dev/null
	. "$1/share/bash-completion/completions/verbatim"
	completes run ru
	completes --device run --dev
	completes --timeout wait --ti
	completes 'iwarp ib' run --device i
	completes 'iwarp ib' run --device = i
	completes 'builtin none' run --sm =
	completes all explore --each ''
	completes 'down up' link ''
	completes clear fault c
	completes ibv_devinfo run -- ibv_devin
}

# check_installation PREFIX
check_installation() {
	local prefix=$1
	PATH=$prefix/bin:$PATH
	as_nobody verbatim demo >demo.log 2>&1
	[[ $(grep -c ' 100 ok ' demo.log) == 3 ]] || fail "the demo did not show three devices"
	cc -o goodbye "$prefix/share/doc/verbatim/examples/lab/goodbye.c" -lrdmacm -libverbs -pthread
	as_nobody verbatim run -- ./goodbye
	check_pkg_config "$prefix"
	check_find_package "$prefix"
	check_manual_page "$prefix"
	check_completion "$prefix"
}
